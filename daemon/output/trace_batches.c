/* A group for each scheduler: its batches, and its queue and KV cache as counters. */
#include "analysis/pacer.h"
#include "analysis/roster.h"
#include "output/tracer.h"

enum {
    COLUMN_ENGINE_STEP = BATCH_COLUMN_COUNT,
    COLUMN_CONTEXT_TOKENS,
};

struct group {
    struct tracer *tracer;
    bool has_batches, has_counters;
    struct roster *roster; /* NULL if members are not asked for */
    struct pacer *pacer;   /* likewise for batches */
    int pid;
    struct lane_tracks lanes;
};

static void write_id(struct stream *stream, const struct batch_member *member)
{
    stream_escaped(stream, member->name);
}

static void write_length(struct stream *stream, const struct batch_member *member)
{
    if (member->sequence_length == COUNT_UNKNOWN)
        stream_put(stream, "?");
    else
        stream_integer(stream, member->sequence_length);
}

/* A list is one string, since Perfetto makes a row of each item in an array. */
static inline void write_list(struct tracer *tracer, const char *name, struct batch_members members,
                              bool is_prefill_only,
                              void (*write_item)(struct stream *, const struct batch_member *))
{
    bool is_first = true;

    tracer_argument(tracer, name);
    stream_put(tracer->stream, "\"");
    for (size_t i = 0; i < members.count; i++) {
        if (is_prefill_only && !members.items[i].is_prefill)
            continue;
        if (!is_first)
            stream_put(tracer->stream, ", ");
        write_item(tracer->stream, &members.items[i]);
        is_first = false;
    }
    stream_put(tracer->stream, "\"");
}

static void write_details(struct tracer *tracer, sqlite3_stmt *row, const struct batch *batch)
{
    tracer_number(tracer, "batch_id", batch->id);
    tracer_text(tracer, "phase", batch_kind_names[batch_kind(batch)]);
    tracer_number(tracer, "size", (double)batch_size(batch));
    tracer_number(tracer, "prefill_size", batch->prefill_size);
    tracer_number(tracer, "decode_size", batch->decode_size);
    tracer_number(tracer, "tokens", (double)batch_tokens(batch));
    tracer_number(tracer, "prefill_tokens", batch->prefill_tokens);
    tracer_number(tracer, "context_tokens", row_real(row, COLUMN_CONTEXT_TOKENS));
    tracer_number(tracer, "draft_tokens", count_or_nan(batch->draft_tokens));
    tracer_number(tracer, "accepted_tokens", count_or_nan(batch->accepted_tokens));
    tracer_number(tracer, "is_graph", count_or_nan(batch->is_graph));
    tracer_number(tracer, "engine_step", row_real(row, COLUMN_ENGINE_STEP));
    if (batch_is_overlapped(batch) || batch_was_held(batch))
        tracer_number(tracer, "step_ms", batch_step_ms(batch));
    tracer_text(tracer, "pace", pace_name(batch->pace.set_by));
    tracer_number(tracer, "device_ms", batch_device_ms(batch));
    tracer_number(tracer, "device_gap_ms", batch_device_gap_ms(batch));
    if (batch->end_ns == TIME_UNKNOWN)
        tracer_number(tracer, "unfinished", 1);
}

static int write_batch(struct group *group, sqlite3_stmt *row, const struct batch *batch,
                       struct error *error)
{
    static const char *const names[BATCH_KIND_COUNT] = { [BATCH_PREFILL] = "prefill batch",
                                                         [BATCH_DECODE] = "decode batch",
                                                         [BATCH_MIXED] = "mixed batch" };
    struct tracer *tracer = group->tracer;
    struct range slice = { batch->start_ns, time_or(batch->end_ns, batch->start_ns) };
    struct batch_members members = { 0 };
    struct track track;

    if (!tracer_cut(tracer, &slice))
        return 0;

    int r = group->roster ? roster_members(group->roster, batch, &members, error) : 0;
    if (r < 0)
        return r;
    if (!tracer_place(tracer, &group->lanes, group->pid, "batches", slice, &track))
        return error_no_memory(error);

    tracer_slice(tracer, track, "batch", names[batch_kind(batch)], slice);
    write_details(tracer, row, batch);
    if (group->roster) {
        write_list(tracer, "request_ids", members, false, write_id);
        write_list(tracer, "sequence_lengths", members, false, write_length);
        if (batch_kind(batch) == BATCH_MIXED)
            write_list(tracer, "prefill_request_ids", members, true, write_id);
    }
    tracer_end(tracer);
    return 0;
}

static void write_counters(const struct group *group, const struct batch *batch)
{
    struct tracer *tracer = group->tracer;

    tracer_counter(tracer, group->pid, "running", batch->start_ns, count_or_nan(batch->running));
    tracer_counter(tracer, group->pid, "waiting", batch->start_ns, count_or_nan(batch->waiting));
    tracer_counter(tracer, group->pid, "kv_usage", batch->start_ns, batch->kv_usage);
}

static int write_scheduler(struct group *group, sqlite3_stmt *scheduler, struct error *error)
{
    struct tracer *tracer = group->tracer;
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(tracer->session, &row,
                            "SELECT " BATCH_COLUMNS ", engine_step, context_tokens "
                            "FROM batch_rows b WHERE scheduler = ?1 ORDER BY step",
                            error);
    if (r < 0)
        return r;

    sqlite3_bind_int64(row, 1, sqlite3_column_int64(scheduler, 0));
    group->pid =
        tracer_add_process(tracer, row_node(scheduler, 2), 0, "%s", row_text(scheduler, 1) ?: "");
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0) {
        struct batch batch = batch_read(row);

        if (group->has_counters)
            write_counters(group, &batch);
        if (!group->has_batches)
            continue;
        pacer_add(group->pacer, &batch);
        r = write_batch(group, row, &batch, error);
    }
    lane_tracks_clear(&group->lanes);
    return r;
}

// clang-format off
static const char schedulers_sql[] =
    "SELECT s.id, printf('%s: batches%s of pid %d', name, ' ' || nullif(number, 0), pid), "
    NODE_OF("p.id") " FROM schedulers s JOIN processes p ON p.id = process "
    "JOIN instances i ON i.id = instance WHERE " TRACER_HAS_INSTANCE " ORDER BY s.id";
// clang-format on

int trace_batches(struct tracer *tracer, struct error *error)
{
    AUTO(roster) roster = NULL;
    AUTO(pacer) pacer = NULL;
    AUTO_STATEMENT row = NULL;
    int r = tracer_has_layer(tracer, "members") ? roster_new(&roster, tracer->session, error) : 0;
    struct group group = { tracer, roster || tracer_has_layer(tracer, "batches"),
                           tracer_has_layer(tracer, "counters"), roster };

    if (r < 0 || (!group.has_batches && !group.has_counters))
        return r;
    if (group.has_batches)
        r = pacer_new(&pacer, tracer->session, error);
    group.pacer = pacer;
    r = r ?: tracer_prepare(tracer, &row, schedulers_sql, error);
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0)
        r = write_scheduler(&group, row, error);
    return r;
}
