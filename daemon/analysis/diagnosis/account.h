/* Where one request's time went. No I/O. */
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

/* Time for which another request, or a rank, is to blame. */
struct blame {
    const void *culprit;
    int64_t time_ns;
};

typedef VECTOR(struct blame) blames;

struct account {
    int64_t time_ns[CAUSE_COUNT];  /* their sum is the request's life */
    int64_t queued_for_prefill_ns; /* of CAUSE_QUEUED, if another node did that; or TIME_UNKNOWN */
    /* The costliest first. Processes for LOSS_RANK, and timelines for the other causes. */
    blames blames[CAUSE_COUNT];
};

/* From the start of its first leg to the end of its last. */
struct time_range account_life(const struct request_timeline *timeline);

/* False without memory. Clear it in either case. */
bool account_settle(struct account *ret, const struct request_timeline *timeline);
void account_clear(struct account *account);
