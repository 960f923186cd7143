/*
 * What kept the head of the queue out of each batch.
 *
 * A scheduler admits requests until it meets its limit on sequences or on tokens, and a batch shows
 * whether it did. Short of both, our plug-ins say why it stopped. For the rest there is the use of
 * the KV cache to go by.
 */
#include "analysis/diagnosis/holds.h"

#include "analysis/diagnosis/stages.h"

#define KV_FULL_USAGE 0.9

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

struct limit replica_limit(const struct replica *replica, const struct limit_settings *settings)
{
    struct limit tightest = { NAN };

    for (; settings->name; settings++) {
        double value = strtod(replica_setting(replica, settings->name) ?: "", NULL);

        if (value > 0 && !(value >= tightest.value))
            tightest = (struct limit){ value, settings };
    }
    return tightest;
}

/* Whether one more request of the usual size would have filled the cache. */
static bool is_cache_full(const struct batch *batch, double running)
{
    return batch->kv_usage * (running + 1) >= KV_FULL_USAGE * running;
}

static enum cause find_hold(const struct step *step, double sequences, double tokens)
{
    const struct batch *batch = step->batch;
    double running = (double)MAX(batch->running, batch_size(batch));
    bool is_budget_spent = (double)batch_tokens(batch) >= tokens;

    if (batch->waiting != 0 && running >= sequences)
        return CAUSE_QUEUED;
    if (batch->held_by != HOLD_UNKNOWN)
        return reported_causes[batch->held_by];
    /* With no queue at all, it still cuts a prompt into chunks. */
    if (is_budget_spent)
        return CAUSE_TOKEN_BUDGET;
    if (batch->waiting == 0)
        return CAUSE_PICKUP;
    return is_cache_full(batch, running) ? CAUSE_KV_FULL : CAUSE_QUEUED;
}

void holds_find(struct replica *replica)
{
    double sequences = replica_limit(replica, sequence_limits).value;
    double tokens = replica_limit(replica, token_budgets).value;

    VECTOR_FOREACH (step, &replica->steps)
        if (step->batch)
            step->hold = find_hold(step, sequences, tokens);
}
