#include "collect/watch/step_model.h"

#include <math.h>
#include <sys/param.h>

#define WARM_UP_STEPS 50
#define FIT_STEPS_MAX 256
#define ECHO_STEPS 3
#define SAME_TIME 0.5 /* as a logarithm */

double step_model_expected_ns(struct step_model *model, const struct step_shape *shape)
{
    return step_cost_estimate(&model->cost, shape).most_ns;
}

/* What happens again at once is no stall, but how steps now are. */
static bool is_echo(const struct step_model *model, double ns)
{
    return model->cost.steps - model->last_stall.step <= ECHO_STEPS &&
           fabs(log(ns / model->last_stall.ns)) <= SAME_TIME;
}

bool step_model_observe(struct step_model *model, const struct step_shape *shape, double ns)
{
    struct step_cost *cost = &model->cost;
    struct step_estimate estimate = step_cost_estimate(cost, shape);
    bool is_slow = step_estimate_is_stall(&estimate, ns);

    cost->forgets = true;
    step_cost_add(cost, shape, ns);
    if (is_slow || cost->steps >= MAX(model->next_fit, WARM_UP_STEPS)) {
        step_cost_fit(cost);
        model->next_fit = cost->steps + MIN(cost->steps / 8, FIT_STEPS_MAX);
    }
    if (!is_slow)
        return false;

    bool is_new = !is_echo(model, ns);
    model->last_stall.step = cost->steps;
    model->last_stall.ns = ns;
    return is_new;
}
