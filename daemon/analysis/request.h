/* A request, and the one definition of each of its latencies. Unknown ones are NAN. */
#pragma once

#include "analysis/rows.h"

enum outcome {
    OUTCOME_FINISHED,
    OUTCOME_ABORTED,
    OUTCOME_FAILED,
    OUTCOME_PARTIAL,
    OUTCOME_COUNT
};

extern const char *const outcome_names[OUTCOME_COUNT + 1]; /* ends with NULL */

struct request {
    int64_t id, instance_id;
    int64_t arrived_ns, scheduled_ns, first_token_ns, last_token_ns, finished_ns;
    int64_t start_ns; /* its arrival, or else its earliest event: always known */
    int32_t input_tokens, output_tokens, cached_tokens, preemptions, logged_steps;
    enum outcome outcome;
    bool is_unordered;
    int16_t node;
    int16_t instance, phase, reason; /* indexes in the workload, if it is part of one */
};

/* What request_read() takes from `request_rows r` or `leg_rows r`. A query's own follow. */
#define REQUEST_COLUMNS                                                                   \
    "r.id, r.instance, r.arrived_ns, r.scheduled_ns, r.first_token_ns, r.last_token_ns, " \
    "r.finished_ns, r.first_seen_ns, r.input_tokens, r.output_tokens, r.cached_tokens, "  \
    "r.preemptions, r.logged_steps, r.outcome, r.is_unordered, r.node"
#define REQUEST_COLUMN_COUNT 16

struct request request_read(sqlite3_stmt *row);

static inline double request_queue_ms(const struct request *request)
{
    return elapsed_ms(request->arrived_ns, request->scheduled_ns);
}

static inline double request_ttft_ms(const struct request *request)
{
    return elapsed_ms(request->arrived_ns, request->first_token_ns);
}

static inline double request_tpot_ms(const struct request *request)
{
    if (request->outcome != OUTCOME_FINISHED || request->output_tokens < 2)
        return NAN;
    return elapsed_ms(request->first_token_ns, request->last_token_ns) /
           (request->output_tokens - 1);
}

static inline double request_e2e_ms(const struct request *request)
{
    if (request->outcome != OUTCOME_FINISHED)
        return NAN;
    return elapsed_ms(request->arrived_ns, request->finished_ns);
}

static inline bool request_has_tokens(const struct request *request)
{
    return request->logged_steps > 0;
}

/* An error is often fast, and would flatter the percentiles. */
static inline bool request_counts_for_latency(const struct request *request)
{
    return request->outcome != OUTCOME_FAILED;
}

/*
 * A request's life as three stages, back to back: it queues until `prefill_ns`, is prefilled until
 * `decode_ns` and decodes until `end_ns`. A stage that it did not reach, or that lay before the
 * window, is empty.
 */
struct life {
    int64_t queue_ns, prefill_ns, decode_ns, end_ns;
};

struct life request_life(const struct request *request, int64_t window_end_ns);
