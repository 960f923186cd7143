/* Which cause a request's time is charged to. A session's ledger and the live one both go by this.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "proto/records.h"
#include "session/cause.h"

/* How a request takes part in the steps of a stretch of time. */
enum request_role {
    ROLE_UNSEEN,  /* the scheduler has not yet had a say on it, or its own step is still to come */
    ROLE_QUEUED,  /* the scheduler has left it out */
    ROLE_CHUNKED, /* in prefill, and its prompt will not end with these steps */
    ROLE_PREFILLING, /* in the step that ends its prompt */
    ROLE_DECODING,
};

/* Where its time goes for want of a better name. */
extern const enum cause role_causes[];

/*
 * Steps are summed up by cause. The sums from CAUSE_LOSS on divide what steps lost. The others are
 * views of the time that is left, and overlap:
 *
 *   a wait               the time of the steps that kept the queue's head out for that reason
 *   CAUSE_PREFILL_STALL  the time that prompts took from decoding
 *   CAUSE_DECODE         the time of the steps without any prompt
 */
#define SUM_PROMPT_TOKENS CAUSE_COUNT
#define SUM_COUNT (CAUSE_COUNT + 1)

/* Where a sum's time goes for a request in that role; CAUSE_COUNT if it stays. */
static inline enum cause cause_of_sum(size_t sum, enum request_role role)
{
    if (sum >= CAUSE_LOSS || (role == ROLE_QUEUED && sum < CAUSE_PREFILL))
        return sum;
    if (sum == CAUSE_PREFILL_STALL && role >= ROLE_CHUNKED)
        return CAUSE_PREFILL_STALL;
    if (role == ROLE_CHUNKED && sum == CAUSE_TOKEN_BUDGET)
        return CAUSE_TOKEN_BUDGET;
    /* Admitted, and yet passed over. */
    return role == ROLE_CHUNKED && sum == CAUSE_DECODE ? CAUSE_QUEUED : CAUSE_COUNT;
}

/* One limit, as each engine calls it. A list ends with a row that has no name. */
extern const struct limit_settings {
    const char *name, *flag;
} sequence_limits[], token_budgets[];

struct limit {
    double value;                         /* NAN if the engine stated none */
    const struct limit_settings *setting; /* or NULL */
};

/* Takes a value as the engine stated it, or NULL, if that is tighter. */
void limit_tighten(struct limit *limit, const struct limit_settings *setting, const char *value);

/* What a batch shows of its scheduler. */
struct batch_fill {
    double running, tokens; /* the first is at least the batch's size */
    double kv_usage;        /* NAN or negative if unknown */
    bool is_queue_empty;    /* and known to be */
    enum hold held_by;
};

/* What kept the head of the queue out of a batch. A limit is NAN if it is unknown. */
enum cause cause_of_hold(const struct batch_fill *fill, double sequence_limit, double token_budget);
