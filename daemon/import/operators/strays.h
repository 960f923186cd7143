/* Events that lie hours from all the others: of another capture, or stamped by another clock. */
#pragma once

#include "import/operators/loader.h"

/* After an output's last event. Leaves out, with a warning, those far from its operators. */
void strays_drop(struct loader *loader);

/* After the last output. Operators are never left out, but a long gap between them is named. */
void strays_warn_of_gap(struct loader *loader, int64_t window_ns);
