/* Where one request's time went. */
#pragma once

#include "analysis/diagnosis/deployment.h"

enum cause {
    CAUSE_FRONTEND,
    CAUSE_HANDOVER,
    CAUSE_PICKUP,
    CAUSE_KV_TRANSFER,
    CAUSE_QUEUED,
    CAUSE_PREFILL,
    CAUSE_DECODE,
    CAUSE_PREFILL_STALL,
    CAUSE_PREEMPTED,
    CAUSE_LOSS, /* the first of one for each enum loss */
    CAUSE_COUNT = CAUSE_LOSS + LOSS_COUNT
};

extern const char *const cause_names[CAUSE_COUNT];

/* Time for which a rank is to blame, or else another request. */
struct blame {
    const struct engine_process *rank;
    request_key request;
    int32_t input_tokens;
    int64_t time_ns;
};

typedef VECTOR(struct blame) blames;

struct account {
    int64_t time_ns[CAUSE_COUNT];  /* their sum is the request's life */
    int64_t queued_for_prefill_ns; /* of CAUSE_QUEUED, the prefill leg's */
    blames blames[CAUSE_COUNT];    /* the costliest first */
};

/* From the start of its first leg to the end of its last. */
struct time_range account_life(const struct request_legs *request);

/*
 * Divides one leg's time. Begin with all zeroes and the prefill leg, if there is one. `replica` is
 * the leg's, with its steps loaded, or NULL. False without memory.
 */
bool account_add_leg(struct account *account, const struct request_legs *request,
                     const struct request_timeline *leg, const struct replica *replica);
void account_clear(struct account *account);
