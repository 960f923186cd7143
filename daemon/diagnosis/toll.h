/* What a cause cost the requests. No I/O. */
#pragma once

#include "diagnosis/scene.h"

/* All zeroes is an empty one. */
struct toll {
    double running_ms, queue_ms; /* summed over requests: after they were admitted, and before */
    double worst_ms;             /* the most that one request paid */
    double lost_ms;              /* the engine's own time */
    int64_t requests;
    int64_t start_ns, end_ns;
    bool has_range;
};

enum payers {
    PAID_IN_QUEUE = 1,
    PAID_IN_PREFILL = 2,
    PAID_IN_DECODE = 4,
    PAID_BY_ALL = 7
};

/*
 * The toll of the time that each slot lost. A running request pays for its slots. A waiting one
 * pays for all that was lost since the queue was last empty, up to the whole of its wait: it would
 * have been admitted that much sooner. Without requests, the toll is the time itself.
 *
 * `lost_ns` has room for one more than the slots, and is left all zeroes.
 */
struct toll toll_of_slots(const struct replica *replica, double *lost_ns, enum payers payers);

/* For one request. */
void toll_charge(struct toll *toll, double running_ms, double queue_ms);
void toll_extend(struct toll *toll, int64_t start_ns, int64_t end_ns);
/* The two may have been paid by the same requests. */
void toll_merge(struct toll *toll, struct toll other);

static inline double toll_ms(const struct toll *toll)
{
    return toll->running_ms + toll->queue_ms;
}

static inline double stay_wait_ms(const struct stay *stay)
{
    return ms((double)(stay->life.prefill_ns - stay->ready_ns));
}
