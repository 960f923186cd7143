/*
 * Tells when steps have become slower than they were, and stay so. A step_model follows such a
 * change within a second; this one learns slowly, and not at all from a time that is in doubt.
 */
#pragma once

#include "base/step_cost.h"
#include "collect/watch/cusum.h"

#define SLOWDOWN_NEW_STEPS 16

/* All zeroes is a new one. */
struct slowdown {
    struct cusum cusum;
    struct step_cost cost;
    uint64_t next_fit; /* in steps */
    int64_t learnt_ns[STEP_COST_CLASSES];
    unsigned new_count;
    struct timed_step new_steps[SLOWDOWN_NEW_STEPS]; /* of the second that is yet to be judged */
};

/* True, with `*ret` set, for an alarm. */
bool slowdown_observe(struct slowdown *slowdown, const struct step_shape *shape, int64_t end_ns,
                      double ns, struct excess *ret);
