/*
 * The work that was done in a part of a session, and the span of time that it took. Every rate and
 * the energy per token are made of these.
 *
 * A load test that lies inside the part is counted as load testers count: its finished requests,
 * from the first arrival to the last finish. Where requests cross an edge, the traffic is live, and
 * is counted as the engine's own counters grow: all the work inside the part, whoever it was for.
 */
#pragma once

#include "analysis/filter.h"
#include "analysis/tokens.h"

struct work {
    int64_t requests, input_tokens, output_tokens;
};

struct throughput {
    struct scope scope;
    struct range part; /* the window, or the phase */
    struct range span; /* without the part's idle ends; TIME_UNKNOWN if nothing happened */
    struct work work;
    bool is_live;
};

/* If the result is live, it still needs every run of the token log. */
struct throughput throughput_count(const struct workload *workload, struct scope scope);
void throughput_add_run(struct throughput *throughput, const struct token_run *run);

/* Both steps. */
int throughput_measure(struct throughput *ret, struct session *session,
                       const struct workload *workload, struct scope scope, struct error *error);

static inline double throughput_duration_s(const struct throughput *throughput)
{
    return elapsed_ms(throughput->span.from_ns, throughput->span.to_ns) / 1000;
}

static inline double throughput_rate(const struct throughput *throughput, int64_t count)
{
    return ratio((double)count, throughput_duration_s(throughput));
}
