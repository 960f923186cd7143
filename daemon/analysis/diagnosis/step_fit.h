/* The step-cost model, fitted to one measure of a replica's steps. */
#pragma once

#include "analysis/diagnosis/deployment.h"

/* The arrays have an item for each step that has a batch, and those come first. */
struct step_fit {
    struct step_cost *cost; /* of the steps at their faster pace, where there were several */
    size_t count;
    struct step_shape *shapes;
    float *factors; /* how many times as slow steps were then; NULL if they kept their pace */
    struct slowdowns slowdowns;
};

typedef int64_t step_measure(const struct step *step);

/* Begin with all zeroes. False without memory. */
bool step_fit_make(struct step_fit *fit, const struct replica *replica, step_measure *measure);
void step_fit_clear(struct step_fit *fit);

static inline double step_fit_factor(const struct step_fit *fit, size_t index)
{
    return fit->factors ? fit->factors[index] : 1;
}
