/* A batch: one step of one scheduler. */
#pragma once

#include "proto/records.h"
#include "session/pace.h"
#include "session/rows.h"

enum batch_kind {
    BATCH_PREFILL,
    BATCH_DECODE,
    BATCH_MIXED,
    BATCH_KIND_COUNT
};

extern const char *const batch_kind_names[BATCH_KIND_COUNT + 1]; /* ends with NULL */

struct batch {
    int64_t start_ns, end_ns; /* the start is always known */
    int64_t done_ns;          /* its end, or earlier if its result was held: see BATCH_DONE */
    int64_t begin_ns;         /* its start, or when the batch before was done if that is later */
    struct step_pace pace;    /* this and the above come from a pacer, as a workload has */
    double kv_usage;
    int32_t id, scheduler, step;
    int32_t prefill_size, decode_size, prefill_tokens, decode_tokens; /* always known */
    int32_t running, waiting, draft_tokens, accepted_tokens, context_tokens;
    int16_t instance, phase; /* indexes in the workload, if it is part of one */
    int16_t node;            /* likewise only there */
    enum hold held_by : 8;
    int8_t is_graph; /* or COUNT_UNKNOWN */
};

/*
 * When the work of the batch `b` was over. A scheduler that runs ahead and is also a rank launches
 * the next batch before it takes this one's result. If its device finishes during that launch, the
 * rest of the launch is the next batch's time. A pipeline's later stages may still be at work.
 */
// clang-format off
#define BATCH_DONE(b) \
    "coalesce(iif(" b ".scheduler IN (SELECT id FROM schedulers own WHERE EXISTS " \
    "  (SELECT 1 FROM rank_step_rows WHERE process = own.process AND device_end_ns NOT NULL) " \
    "  AND NOT EXISTS (SELECT 1 FROM process_facts WHERE process = own.process " \
    "    AND key = '" PIPELINE_FACT "' AND value != '1')), " \
    "(SELECT iif(max(launched_ns) FILTER (WHERE batch > " b ".id AND launched_ns <= " b ".end_ns) > " \
    "    max(device_end_ns) FILTER (WHERE batch = " b ".id), " \
    "  max(device_end_ns) FILTER (WHERE batch = " b ".id), NULL) " \
    "  FROM (SELECT *, coalesce(host_launched_ns, host_end_ns) AS launched_ns FROM rank_step_rows) " \
    "  WHERE process = (SELECT process FROM schedulers WHERE id = " b ".scheduler) " \
    "  AND host_start_ns BETWEEN " b ".start_ns AND " b ".end_ns), NULL), " b ".end_ns)"

/* What batch_read() takes from `batch_rows b`. A query's own columns follow these. */
#define BATCH_COLUMNS \
    "b.start_ns, b.end_ns, b.kv_usage, b.scheduler, b.step, b.prefill_size, b.decode_size, " \
    "b.prefill_tokens, b.decode_tokens, b.running, b.waiting, b.draft_tokens, " \
    "b.accepted_tokens, b.id, b.is_graph, b.context_tokens, b.held_by, " BATCH_DONE("b")
#define BATCH_COLUMN_COUNT 18
// clang-format on

struct batch batch_read(sqlite3_stmt *row);

static inline enum batch_kind batch_kind(const struct batch *batch)
{
    if (batch->decode_size == 0)
        return BATCH_PREFILL;
    return batch->prefill_size == 0 ? BATCH_DECODE : BATCH_MIXED;
}

static inline int64_t batch_size(const struct batch *batch)
{
    return (int64_t)batch->prefill_size + batch->decode_size;
}

static inline int64_t batch_tokens(const struct batch *batch)
{
    return (int64_t)batch->prefill_tokens + batch->decode_tokens;
}

static inline void batch_follow(struct batch *batch, int64_t previous_done_ns)
{
    batch->begin_ns =
        pace_begin_ns(batch->start_ns, time_or(batch->done_ns, TIME_MAX), previous_done_ns);
}

static inline bool batch_was_held(const struct batch *batch)
{
    return batch->done_ns < batch->end_ns;
}

static inline bool batch_is_overlapped(const struct batch *batch)
{
    return batch->begin_ns > batch->start_ns;
}

/* Its own time, without that wait. */
static inline double batch_step_ms(const struct batch *batch)
{
    return elapsed_ms(batch->begin_ns, batch->done_ns);
}

static inline double batch_in_flight_ms(const struct batch *batch)
{
    return elapsed_ms(batch->start_ns, batch->end_ns);
}

static inline double batch_device_ms(const struct batch *batch)
{
    return batch->pace.is_timed ? elapsed_ms(0, batch->pace.device_ns) : NAN;
}

static inline double batch_device_gap_ms(const struct batch *batch)
{
    return batch->pace.has_gap ? elapsed_ms(0, batch->pace.gap_ns) : NAN;
}
