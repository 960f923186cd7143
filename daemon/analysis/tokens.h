/*
 * The steps that gave requests tokens, from the session's token log.
 *
 * Most requests of a decode step got their last tokens in the same earlier step, so they come as
 * one run, and an hour's tokens are a few hundred thousand runs.
 */
#pragma once

#include "analysis/statistics.h"
#include "analysis/workload.h"

#define GAP_NONE (-1)

/* Requests that are alike in all of this, and got tokens at the same time after the same gap. */
struct token_run {
    int64_t time_ns;
    int64_t gap_ns; /* GAP_NONE at a request's first step, and for one that failed */
    uint64_t tokens;
    uint32_t requests;
    int16_t instance, phase, node;
    enum crossing crossing : 8;
};

typedef void token_visitor(void *context, const struct token_run *run);

/* One pass over the log. The runs come in no particular order. */
int tokens_visit(struct session *session, const struct workload *workload, token_visitor *visit,
                 void *context, struct error *error);

/* Gathers inter-token latencies. */
static inline void token_gaps_add(struct values *gaps_ns, const struct token_run *run)
{
    if (run->gap_ns != GAP_NONE)
        values_add_repeated(gaps_ns, (double)run->gap_ns, run->requests);
}

/* As values_finish(), in milliseconds. */
static inline bool token_gaps_finish(struct values *gaps_ns, struct distribution *ret_ms)
{
    bool is_whole = values_finish(gaps_ns, ret_ms);

    *ret_ms = distribution_in_unit(*ret_ms, NS_PER_MS);
    return is_whole;
}
