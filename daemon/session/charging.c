#include "session/charging.h"

#include <stdlib.h>

#define KV_FULL_USAGE 0.9

const enum cause role_causes[] = {
    [ROLE_UNSEEN] = CAUSE_PICKUP,   [ROLE_QUEUED] = CAUSE_QUEUED,
    [ROLE_CHUNKED] = CAUSE_PREFILL, [ROLE_PREFILLING] = CAUSE_PREFILL,
    [ROLE_DECODING] = CAUSE_DECODE,
};

const struct limit_settings sequence_limits[] = {
    { "max_num_seqs", "--max-num-seqs" },
    { "max_running_requests", "--max-running-requests" },
    { "maxBatchSize", "maxBatchSize" },
    { 0 },
};

const struct limit_settings token_budgets[] = {
    { "max_num_batched_tokens", "--max-num-batched-tokens" },
    { "chunked_prefill_size", "--chunked-prefill-size" },
    { "max_prefill_tokens", "--max-prefill-tokens" },
    { "maxPrefillTokens", "maxPrefillTokens" },
    { 0 },
};

static const enum cause reported_causes[HOLD_COUNT] = {
    [HOLD_SEQUENCES] = CAUSE_QUEUED,  [HOLD_TOKENS] = CAUSE_TOKEN_BUDGET,
    [HOLD_KV_BLOCKS] = CAUSE_KV_FULL, [HOLD_REMOTE_KV] = CAUSE_KV_TRANSFER,
    [HOLD_ADAPTER] = CAUSE_ADAPTER,   [HOLD_GRAMMAR] = CAUSE_GRAMMAR,
    [HOLD_POLICY] = CAUSE_POLICY,
};

void limit_tighten(struct limit *limit, const struct limit_settings *setting, const char *value)
{
    double number = strtod(value ?: "", NULL);

    if (number > 0 && !(number >= limit->value))
        *limit = (struct limit){ number, setting };
}

/* Whether one more request of the usual size would have filled the cache. */
static bool is_cache_full(const struct batch_fill *fill)
{
    return fill->kv_usage * (fill->running + 1) >= KV_FULL_USAGE * fill->running;
}

/*
 * A scheduler admits requests until it meets its limit on sequences or on tokens, and a batch shows
 * whether it did. Short of both, our plug-ins say why it stopped. For the rest there is the use of
 * the KV cache to go by.
 */
enum cause cause_of_hold(const struct batch_fill *fill, double sequence_limit, double token_budget)
{
    if (!fill->is_queue_empty && fill->running >= sequence_limit)
        return CAUSE_QUEUED;
    if (fill->held_by != HOLD_UNKNOWN)
        return reported_causes[fill->held_by];
    /* With no queue at all, it still cuts a prompt into chunks. */
    if (fill->tokens >= token_budget)
        return CAUSE_TOKEN_BUDGET;
    if (fill->is_queue_empty)
        return CAUSE_PICKUP;
    return is_cache_full(fill) ? CAUSE_KV_FULL : CAUSE_QUEUED;
}
