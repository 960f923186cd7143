/* What kept the head of the queue out of each batch. */
#include "analysis/diagnosis/holds.h"

#include "analysis/diagnosis/stages.h"

struct limit replica_limit(const struct replica *replica, const struct limit_settings *settings)
{
    struct limit tightest = { NAN };

    for (; settings->name; settings++)
        limit_tighten(&tightest, settings, replica_setting(replica, settings->name));
    return tightest;
}

static enum cause find_hold(const struct batch *batch, double sequences, double tokens)
{
    struct batch_fill fill = { (double)MAX(batch->running, batch_size(batch)),
                               (double)batch_tokens(batch), batch->kv_usage, batch->waiting == 0,
                               batch->held_by };

    return cause_of_hold(&fill, sequences, tokens);
}

void holds_find(struct replica *replica)
{
    double sequences = replica_limit(replica, sequence_limits).value;
    double tokens = replica_limit(replica, token_budgets).value;

    VECTOR_FOREACH (step, &replica->steps)
        if (step->batch)
            step->hold = find_hold(step->batch, sequences, tokens);
}
