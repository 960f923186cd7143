#include "analysis/batch.h"

const char *const batch_kind_names[BATCH_KIND_COUNT + 1] = {
    [BATCH_PREFILL] = "prefill",
    [BATCH_DECODE] = "decode",
    [BATCH_MIXED] = "mixed",
};

static int32_t known_count(sqlite3_stmt *row, int column)
{
    return (int32_t)clamp(sqlite3_column_int64(row, column), 0, INT32_MAX);
}

struct batch batch_read(sqlite3_stmt *row)
{
    int64_t start_ns = time_or(row_time(row, 0), 0);

    return (struct batch){
        .start_ns = start_ns,
        .begin_ns = start_ns,
        .end_ns = row_time(row, 1),
        .done_ns = row_time(row, 17),
        .kv_usage = row_real(row, 2),
        .scheduler = known_count(row, 3),
        .step = known_count(row, 4),
        .prefill_size = known_count(row, 5),
        .decode_size = known_count(row, 6),
        .prefill_tokens = known_count(row, 7),
        .decode_tokens = known_count(row, 8),
        .running = row_count(row, 9),
        .waiting = row_count(row, 10),
        .draft_tokens = row_count(row, 11),
        .accepted_tokens = row_count(row, 12),
        .id = known_count(row, 13),
        .is_graph = (int8_t)clamp(row_count(row, 14), COUNT_UNKNOWN, 1),
        .context_tokens = row_count(row, 15),
        .held_by = known_count(row, 16) % HOLD_COUNT,
    };
}
