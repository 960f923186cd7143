/* Divides each step's work into what its shape needs, for decoding and for prompts, and the excess.
 */
#include "analysis/diagnosis/stages.h"
#include "analysis/diagnosis/step_fit.h"

/* A step is within its model's doubt up to so many standard deviations, and at least this factor.
 */
#define DOUBT_DEVIATIONS 3
#define DOUBT_FACTOR 1.1

static int64_t excess_ns(const struct step_estimate *due, double slowdown, int64_t work_ns)
{
    double bound_ns = due->most_ns * slowdown;
    bool is_outlier = bound_ns > 0 && (double)work_ns > DOUBT_FACTOR * bound_ns &&
                      (double)work_ns > exp(DOUBT_DEVIATIONS * due->scatter) * bound_ns;

    return is_outlier ? work_ns - (int64_t)due->most_ns : part_of(work_ns, 1 - 1 / slowdown);
}

/*
 * What any step takes: about as long as the smallest decode step. The law's fixed term is no guide,
 * since under a steady load the steps cannot tell it from the others.
 */
static double least_decode_ns(const struct step_fit *fit, const struct replica *replica)
{
    double least_ns = INFINITY;

    for (size_t i = 0; i < fit->count; i++)
        if (step_only_decodes(&replica->steps.items[i]))
            least_ns = fmin(least_ns, replica->steps.items[i].usual_ns);
    return isfinite(least_ns) ? least_ns : 0;
}

/* What the step would have taken without its prompts. */
static int64_t base_ns(struct step_cost *cost, struct step_shape shape, double fixed_ns)
{
    shape.measures[STEP_PREFILL_TOKENS] = shape.measures[STEP_PREFILL_ATTENTION] = 0;
    return (int64_t)fmin(fmax(step_cost_estimate(cost, &shape).ns, fixed_ns), (double)TIME_MAX);
}

bool baseline_measure(struct replica *replica)
{
    CLEANUP(step_fit_clear) struct step_fit fit = { 0 };
    double prompts_ns = 0, prompt_tokens = 0;

    if (!step_fit_make(&fit, replica, step_work_ns))
        return false;
    for (size_t i = 0; i < fit.count; i++) {
        struct step *step = &replica->steps.items[i];
        struct step_estimate due = step_cost_estimate(fit.cost, &fit.shapes[i]);

        step->usual_ns = (float)fmin(due.ns, (double)TIME_MAX);
        step->excess_ns = (float)excess_ns(&due, step_fit_factor(&fit, i), step_work_ns(step));
    }
    replica->fixed_step_ns = least_decode_ns(&fit, replica);
    for (size_t i = 0; i < fit.count; i++) {
        struct step *step = &replica->steps.items[i];

        if (step->batch->prefill_tokens == 0)
            continue;
        step->prompts_ns = (float)MAX(
            step_due_ns(step) - base_ns(fit.cost, fit.shapes[i], replica->fixed_step_ns), 0);
        prompts_ns += (double)step->prompts_ns;
        prompt_tokens += step->batch->prefill_tokens;
    }
    replica->prefill_token_ns = ratio(prompts_ns, prompt_tokens);
    replica->step_cost = TAKE(fit.cost);
    return true;
}
