/* A request, and the one definition of each of its latencies. Unknown ones are NAN. */
#pragma once

#include "session/outcome.h"
#include "session/rows.h"

/* The widest kind of edge that lies within a request's life. */
enum crossing {
    CROSSES_NOTHING,
    CROSSES_MARK,
    CROSSES_WINDOW
};

struct request {
    int64_t id, instance_id;
    int64_t arrived_ns, submitted_ns, queued_ns, scheduled_ns;
    int64_t first_token_ns, last_token_ns, finished_ns;
    int64_t start_ns; /* its arrival, or else its earliest event: always known */
    int32_t input_tokens, output_tokens, cached_tokens, preemptions, logged_steps;
    enum outcome outcome : 8;
    bool is_unordered;
    int16_t node;

    /* The rest is known only in a workload. */
    int16_t instance, phase, reason; /* indexes there */
    enum crossing crossing : 8;
    bool is_completed;        /* it ended, partial or not, and was neither aborted nor failed */
    int32_t prefilled_tokens; /* in the window, of a partial request with no first token there */
    int64_t remote_kv_ns;
};

/* What request_read() takes from `request_rows r` or `leg_rows r`. A query's own follow. */
#define REQUEST_COLUMNS                                                                   \
    "r.id, r.instance, r.arrived_ns, r.scheduled_ns, r.first_token_ns, r.last_token_ns, " \
    "r.finished_ns, r.first_seen_ns, r.input_tokens, r.output_tokens, r.cached_tokens, "  \
    "r.preemptions, r.logged_steps, r.outcome, r.is_unordered, r.node, r.submitted_ns, "  \
    "r.queued_ns"
#define REQUEST_COLUMN_COUNT 18

struct request request_read(sqlite3_stmt *row);

/* What `is_completed` is, given its finish reason or NULL. */
bool request_is_completed(const struct request *request, const char *reason);

/*
 * The next three add up to the time from the arrival to the first scheduling. Where the engine
 * does not tell when one ends, it is unknown, and the next holds its time.
 */

static inline double request_frontend_ms(const struct request *request)
{
    if (request->scheduled_ns == TIME_UNKNOWN)
        return NAN;
    return elapsed_ms(request->arrived_ns, request->submitted_ns);
}

static inline double request_pickup_ms(const struct request *request)
{
    /* A scheduler that reports the arrival itself does not know how long the way to it took. */
    bool is_unseen =
        request->submitted_ns == TIME_UNKNOWN && request->arrived_ns == request->queued_ns;

    if (request->scheduled_ns == TIME_UNKNOWN || is_unseen)
        return NAN;
    return elapsed_ms(time_or(request->submitted_ns, request->arrived_ns), request->queued_ns);
}

static inline double request_queue_ms(const struct request *request)
{
    int64_t from_ns = time_or(request->submitted_ns, request->arrived_ns);

    return elapsed_ms(time_or(request->queued_ns, from_ns), request->scheduled_ns);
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
 * A request's life as stages, back to back, each by its start: the front end, the pickup, the
 * queue, the prefill and the decoding. A stage that it did not reach, that lay before the window or
 * that the engine does not report is empty.
 */
struct life {
    int64_t start_ns, pickup_ns, queue_ns, prefill_ns, decode_ns, end_ns;
};

struct life request_life(const struct request *request, int64_t window_end_ns);
