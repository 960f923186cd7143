/* Tells a step that stalled from one that is merely large, by a step_cost that learns as it goes.
 */
#pragma once

#include "base/step_cost.h"

/* All zeroes is a model that knows nothing. */
struct step_model {
    struct step_cost cost;
    uint64_t next_fit; /* in steps */
    struct {
        uint64_t step;
        double ns;
    } last_stall;
};

/* The most that is due. 0 until it has seen enough steps. */
double step_model_expected_ns(struct step_model *model, const struct step_shape *shape);

/* Learns from the step, and says whether it was far slower than expected. */
bool step_model_observe(struct step_model *model, const struct step_shape *shape, double ns);
