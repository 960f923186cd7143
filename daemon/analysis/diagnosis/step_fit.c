#include "analysis/diagnosis/step_fit.h"

#include <string.h>

#include "analysis/diagnosis/shift.h"

#define SLOWDOWN_MIN 1.2
#define ERROR_MAX 2 /* as a logarithm: one freeze must not pass for a slow stretch */

/* Without the members, a batch's prompts are taken to be of one size, and whole. */
static void read_shapes(struct step_fit *fit, const struct replica *replica)
{
    struct spool_cursor chunks = spool_open(&replica->chunks);

    for (size_t i = 0; i < fit->count; i++) {
        const struct batch *batch = replica->steps.items[i].batch;
        double tokens = batch->prefill_tokens, attention = 0, context = batch->context_tokens;

        for (const struct chunk *chunk; (chunk = spool_peek(&chunks)) && chunk->step == i;
             chunks.index++) {
            attention += (double)chunk->tokens * chunk->length;
            context -= chunk->length;
        }
        fit->shapes[i] = (struct step_shape){ {
            [STEP_PREFILL_TOKENS] = (float)tokens,
            [STEP_PREFILL_ATTENTION] =
                (float)MAX(attention, tokens * tokens / MAX(batch->prefill_size, 1)),
            [STEP_DECODE_TOKENS] = (float)batch->decode_tokens,
            [STEP_DECODE_CONTEXT] = (float)(batch->decode_size > 0 && context > 0 ? context : 0),
        } };
    }
}

static void learn(struct step_fit *fit, const struct replica *replica, step_measure *measure)
{
    for (size_t i = 0; i < fit->count; i++)
        if (replica->steps.items[i].batch->end_ns != TIME_UNKNOWN)
            step_cost_add(fit->cost, &fit->shapes[i],
                          (double)measure(&replica->steps.items[i]) / step_fit_factor(fit, i));
    step_cost_fit(fit->cost);
}

static bool add_slowdown(struct step_fit *fit, const struct replica *replica, struct shift shift)
{
    const struct step *steps = replica->steps.items;

    if (!fit->factors) {
        fit->factors = malloc(fit->count * sizeof(*fit->factors));
        for (size_t i = 0; fit->factors && i < fit->count; i++)
            fit->factors[i] = 1;
    }
    for (size_t i = shift.first; fit->factors && i < shift.end; i++)
        fit->factors[i] *= (float)exp(shift.rise);
    fit->slowdowns.items[fit->slowdowns.count++] =
        (struct slowdown){ { steps[shift.first].from_ns, steps[shift.end - 1].end_ns },
                           shift.has_start,
                           shift.has_end,
                           exp(shift.rise) };
    return fit->factors;
}

static bool find_slowdowns(struct step_fit *fit, const struct replica *replica,
                           step_measure *measure)
{
    AUTO_FREE float *errors = malloc(fit->count * sizeof(*errors));
    AUTO_FREE uint16_t *classes = malloc(fit->count * sizeof(*classes));
    struct level_series series = { errors, classes, fit->count };

    if (!errors || !classes)
        return false;
    for (size_t i = 0; i < fit->count; i++) {
        double usual_ns = step_cost_estimate(fit->cost, &fit->shapes[i]).ns;
        float error = logf((float)ratio((double)measure(&replica->steps.items[i]), usual_ns));

        errors[i] = isfinite(error) ? MAX(MIN(error, ERROR_MAX), -ERROR_MAX) : 0;
        classes[i] = step_shape_class(&fit->shapes[i]);
    }
    for (struct shift shift; fit->slowdowns.count < LENGTH(fit->slowdowns.items) &&
                             shift_take(&series, log(SLOWDOWN_MIN), &shift);)
        if (!add_slowdown(fit, replica, shift))
            return false;
    return true;
}

bool step_fit_make(struct step_fit *fit, const struct replica *replica, step_measure *measure)
{
    fit->count = replica->batch_count;
    fit->cost = calloc(1, sizeof(*fit->cost));
    fit->shapes = malloc(fit->count * sizeof(*fit->shapes));
    if (!fit->cost || !fit->shapes)
        return false;
    read_shapes(fit, replica);
    learn(fit, replica, measure);
    if (!find_slowdowns(fit, replica, measure))
        return false;
    if (fit->factors) {
        memset(fit->cost, 0, sizeof(*fit->cost));
        learn(fit, replica, measure);
    }
    return true;
}

void step_fit_clear(struct step_fit *fit)
{
    free(fit->cost);
    free(fit->shapes);
    free(fit->factors);
}
