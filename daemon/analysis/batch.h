/* A batch: one step of one scheduler. */
#pragma once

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
    double kv_usage;
    int32_t scheduler, step;
    int32_t prefill_size, decode_size, prefill_tokens, decode_tokens; /* always known */
    int32_t running, waiting, draft_tokens, accepted_tokens;
    int16_t instance, phase; /* indexes in the workload, if it is part of one */
    int16_t node;            /* likewise only there */
};

/* What batch_read() takes from `batch_rows b`. A query's own columns follow these. */
#define BATCH_COLUMNS                                                                        \
    "b.start_ns, b.end_ns, b.kv_usage, b.scheduler, b.step, b.prefill_size, b.decode_size, " \
    "b.prefill_tokens, b.decode_tokens, b.running, b.waiting, b.draft_tokens, b.accepted_tokens"
#define BATCH_COLUMN_COUNT 13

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

static inline double batch_step_ms(const struct batch *batch)
{
    return elapsed_ms(batch->start_ns, batch->end_ns);
}
