/*
 * What a step of a given shape takes on one deployment, learnt from that deployment's own steps.
 * The triggers learn it as steps come, and an analysis from a whole session.
 *
 * A step's time is a law times a correction. The law is linear in the step's measures, and reaches
 * shapes that were never seen. The correction is the median over steps of about as many tokens,
 * and holds whatever is not linear: padding, a roofline, the end of the captured graphs. Neither
 * is moved by a minority of slow steps. Memory is fixed, since each class keeps only a sample.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define STEP_COST_CLASSES 288
#define STEP_COST_KEPT 32 /* steps of each class */

enum step_measure {
    STEP_PREFILL_TOKENS,
    STEP_PREFILL_ATTENTION, /* the sum of tokens times sequence length */
    STEP_DECODE_TOKENS,
    STEP_DECODE_CONTEXT, /* the sum of sequence lengths */
    STEP_MEASURES,
};

/* The law has a term for each measure, one for every step, and one for having any prefill. */
#define STEP_TERMS (STEP_MEASURES + 2)

struct step_shape {
    float measures[STEP_MEASURES];
};

/* `length` is the member's sequence with this step's tokens. */
static inline void step_shape_add(struct step_shape *shape, bool is_prefill, double tokens,
                                  double length)
{
    shape->measures[is_prefill ? STEP_PREFILL_TOKENS : STEP_DECODE_TOKENS] += (float)tokens;
    shape->measures[is_prefill ? STEP_PREFILL_ATTENTION : STEP_DECODE_CONTEXT] +=
        (float)(is_prefill ? tokens * length : length);
}

/* Below STEP_COST_CLASSES. Steps of one class have about as many tokens, and all or none prefill.
 */
int step_shape_class(const struct step_shape *shape);

/* All are 0 while the model knows nothing. */
struct step_estimate {
    double ns;      /* the median */
    double scatter; /* of like steps: the standard deviation of the logarithm, without outliers */
    /*
     * The median can be this much. It is above `ns` for a step that is larger than those seen,
     * whose time might grow in proportion from there.
     */
    double most_ns;
};

/* All zeroes is a model that knows nothing. */
struct step_cost {
    bool forgets; /* set it to follow an engine that changes: recent steps then replace old ones */
    uint64_t steps, fits;
    double law_ns[STEP_TERMS];
    struct step_cost_class {
        uint64_t steps, fit; /* the latter is the one that the figures are of */
        float correction, scatter, reach[STEP_TERMS], reach_ns;
        struct timed_step {
            struct step_shape shape;
            float ns;
        } kept[STEP_COST_KEPT];
    } classes[STEP_COST_CLASSES];
};

void step_cost_add(struct step_cost *cost, const struct step_shape *shape, double ns);

/* Makes the estimates follow the steps that were added. It takes under a millisecond. */
void step_cost_fit(struct step_cost *cost);

/* It notes what it works out, so two threads cannot share a model. */
struct step_estimate step_cost_estimate(struct step_cost *cost, const struct step_shape *shape);

/* Whether a step of `ns` stood still for a while, and was not merely slow or large. */
bool step_estimate_is_stall(const struct step_estimate *estimate, double ns);
