/* What a cause cost the requests. */
#pragma once

#include "analysis/diagnosis/deployment.h"

/* All zeroes is an empty one. */
struct cost {
    double running_ms, queue_ms; /* summed over requests: after they were admitted, and before */
    double remaining_ms;         /* of those, what would still be paid without the cause */
    double ttft_ms;              /* the part before first tokens, without what piled up earlier */
    double worst_ms;             /* the most that one request paid */
    double lost_ms;              /* the engine's own time */
    int64_t requests;
    int64_t start_ns, end_ns;
    bool has_range;
    bool is_one_function; /* much of it, so it is worth a note sooner than an overhead is */
};

enum payers {
    PAID_IN_QUEUE = 1,
    PAID_IN_PREFILL = 2,
    PAID_IN_DECODE = 4,
    PAID_BY_ALL = 7
};

/* Indexes among a replica's timelines. */
struct request_extent {
    size_t first, end;
};

/*
 * What requests would gain without the time that each step lost: the ledger's entry for it, and the
 * queue that it left behind. So a waiting request pays for all that was lost since the queue was
 * last empty, up to the whole of its wait. Without requests, the cost is the time itself.
 *
 * `lost_ns` has room for one more than the steps, and is left all zeroes.
 */
struct cost cost_of_steps(const struct replica *replica, double *lost_ns,
                          struct request_extent requests, enum payers payers);

/* For one request. */
void cost_charge(struct cost *cost, double running_ms, double queue_ms);
void cost_extend(struct cost *cost, int64_t start_ns, int64_t end_ns);
/* The two may have been paid by the same requests. */
void cost_merge(struct cost *cost, struct cost other);
/* They were paid by different ones. */
void cost_add(struct cost *cost, struct cost other);

static inline double cost_ms(const struct cost *cost)
{
    return cost->running_ms + cost->queue_ms - cost->remaining_ms;
}

/* For each request that paid. */
static inline double cost_mean_ms(const struct cost *cost)
{
    return ratio(cost_ms(cost), (double)cost->requests);
}
