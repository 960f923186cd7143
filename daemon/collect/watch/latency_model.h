/*
 * What one latency of an instance has lately been at each load, in fixed memory, and whether it is
 * now much longer. The load is the requests in flight, and the prompt tokens that were waited for:
 * the request's own before its first token, and the step's between tokens. Beyond the loads that
 * are known, a latency may grow in proportion to the tokens, but only with the root of the
 * requests: else a queue would excuse itself.
 */
#pragma once

#include "collect/watch/cusum.h"

#define LATENCY_LOADS 24   /* half-octaves of requests */
#define LATENCY_PROMPTS 12 /* octaves of tokens */

struct wait {
    int64_t end_ns, ns;
    unsigned in_flight;
    int64_t prompt_tokens; /* negative if unknown */
    bool is_cut_short;     /* by an abort or a failure, so it would have been longer */
};

/* All zeroes is a model that knows nothing. */
struct latency_model {
    struct cusum cusum;
    struct latency_class {
        double sum_ns, count; /* each fades with age */
        double new_ns, new_count;
        int64_t learnt_ns;
        unsigned seconds;
    } classes[LATENCY_LOADS * LATENCY_PROMPTS];
    unsigned seconds; /* that it has learnt from */
    int last_class;
    double last_usual_ns; /* of that class, or 0: a step asks the same for each of its requests */
};

/* Judges the last second if it was over by then. True, with `*ret` set, for an alarm. */
bool latency_model_judge(struct latency_model *model, const struct cusum_rule *rule,
                         int64_t time_ns, struct excess *ret);
/* After judging at its end. */
void latency_model_add(struct latency_model *model, const struct wait *wait);
