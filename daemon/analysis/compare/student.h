/* Student's t distribution. */
#pragma once

/* The t for which -t to t holds `confidence` of it. `degrees` is at least 1, and may be a fraction.
 */
double student_margin(double confidence, double degrees);
