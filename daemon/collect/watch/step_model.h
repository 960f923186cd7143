/*
 * Tells a step that stalled from one that is merely large.
 *
 * It assumes no formula for a step's time, which differs by model, chip and graph mode. It
 * remembers how long steps of each shape took, and expects a new step to take as long as the most
 * similar one did, scaled up by as much as the new one is larger in any respect.
 */
#pragma once

#include <stdbool.h>

#include "proto/records.h"

#define STEP_MODEL_SHAPES 256

enum step_measure {
    STEP_PREFILL_TOKENS,
    STEP_PREFILL_ATTENTION, /* the sum of tokens times sequence length */
    STEP_DECODE_TOKENS,
    STEP_DECODE_CONTEXT, /* the sum of sequence lengths */
    STEP_MEASURES,
};

struct step_load {
    double measures[STEP_MEASURES];
};

static inline void step_load_add(struct step_load *step, const struct record_member *member)
{
    double tokens = member->tokens;
    double length = member->sequence_length == RECORD_UNKNOWN ? tokens : member->sequence_length;

    if (member->is_prefill) {
        step->measures[STEP_PREFILL_TOKENS] += tokens;
        step->measures[STEP_PREFILL_ATTENTION] += length * tokens;
    } else {
        step->measures[STEP_DECODE_TOKENS] += tokens;
        step->measures[STEP_DECODE_CONTEXT] += length;
    }
}

/* All zeroes is a model that knows nothing. */
struct step_model {
    uint64_t steps;
    unsigned count;
    struct step_shape {
        float log_measures[STEP_MEASURES + 1], log_ns;
        uint32_t weight;
        uint64_t last_step;
    } shapes[STEP_MODEL_SHAPES], suspect; /* the latter: the last step that was slow */
};

/* 0 until it has seen enough steps. */
double step_model_expected_ns(const struct step_model *model, const struct step_load *step);

/* Learns from the step, and says whether it was far slower than expected. */
bool step_model_observe(struct step_model *model, const struct step_load *step, double ns);
