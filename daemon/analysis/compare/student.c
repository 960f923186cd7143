#include "analysis/compare/student.h"

#include <math.h>

#define DEGREES_MAX 300 /* beyond this t hardly changes, and tgamma() overflows */
#define SIMPSON_PANELS 64
#define NEWTON_STEPS_MAX 50

/* As an angle, atan(t / sqrt(degrees)), t has a finite range and a density of this shape. */
static double density(double angle, double degrees)
{
    return pow(cos(angle), degrees - 1);
}

static double area_up_to(double angle, double degrees)
{
    double step = angle / SIMPSON_PANELS, sum = 1 + density(angle, degrees);

    for (int i = 1; i < SIMPSON_PANELS; i++)
        sum += (i % 2 ? 4 : 2) * density(i * step, degrees);
    return sum * step / 3;
}

double student_margin(double confidence, double degrees)
{
    degrees = fmin(fmax(degrees, 1), DEGREES_MAX);

    double area = confidence * sqrt(M_PI) / 2 * tgamma(degrees / 2) / tgamma((degrees + 1) / 2);
    double angle = 0, step = 1;

    /* The density only falls, so Newton's method never overshoots. */
    for (int i = 0; i < NEWTON_STEPS_MAX && step > 1e-9; i++) {
        step = (area - area_up_to(angle, degrees)) / density(angle, degrees);
        angle += step;
    }
    return sqrt(degrees) * tan(angle);
}
