/*
 * One pass over each table of each node. A node's ids follow those of the nodes before it, so most
 * references take one addition, and no row is ever looked up.
 */
#include <sys/param.h>

#include "base/text.h"
#include "import/merge/stages.h"
#include "session/token_log.h"

/* The tables whose ids follow on, and the parameter that holds the ids used so far. */
static const struct sequence {
    const char *parameter, *table;
} sequences[] = {
    { ":request", "request_rows" },   { ":thread", "threads" },
    { ":batch", "batch_rows" },       { ":run", "batch_runs" },
    { ":scheduler", "schedulers" },   { ":series", "series" },
    { ":profile", "profiles" },       { ":kind", "operator_kinds" },
    { ":operator", "operator_rows" }, { ":collective", "collective_rows" },
    { ":track", "tracks" },           { ":label", "slice_labels" },
    { ":frame", "frames" },           { ":stack", "stack_nodes" },
    { ":stack_kind", "stack_kinds" },
};

enum {
    SEQUENCE_REQUEST,
    SEQUENCE_THREAD
};

/* at() moves a session's time to the common clock. */
// clang-format off
#define ON_NODE(id) "(:node << 32) + " id
#define IS_SMALL_ID " WHERE id BETWEEN 0 AND 0x7fffffff"
#define STRETCH "at(start_ns), at(start_ns + duration_ns) - at(start_ns)"

static const struct table {
    const char *name, *columns, *rest;
} tables[] = {
    { "devices", ON_NODE("id") ", card, chip, model, simulated, rated_mhz", IS_SMALL_ID },
    { "processes", ON_NODE("id") ", new_instance(instance), pid, role, rank, device, "
                   "at(joined_ns), at(left_ns), produced, stored", IS_SMALL_ID },
    { "process_drops", ON_NODE("process") ", cause, events" },
    { "process_facts", ON_NODE("process") ", key, value" },
    { "request_rows", ":request + id, new_instance(instance), name, caller_id, outcome, "
                      "finish_reason, at(arrived_ns), at(scheduled_ns), at(first_token_ns), "
                      "at(last_token_ns), at(finished_ns), at(first_seen_ns), input_tokens, "
                      "output_tokens, cached_tokens, preemptions, remote_kv_ns, logged_steps, "
                      "is_unordered, :node, at(submitted_ns), at(queued_ns)" },
    { "preemption_rows", ":request + request, at(time_ns)" },
    { "token_log", "at(min_ns), at(max_ns), new_entries(entries)", " ORDER BY rowid" },
    { "schedulers", ":scheduler + id, " ON_NODE("process") ", number" },
    { "batch_rows", ":scheduler + scheduler, step, :batch + id, at(start_ns), at(end_ns), "
                    "prefill_size, decode_size, prefill_tokens, decode_tokens, context_tokens, "
                    "running, waiting, kv_usage, kv_blocks, draft_tokens, accepted_tokens, "
                    "is_graph, engine_step, padded_tokens, held_by" },
    { "rank_step_rows", ON_NODE("process") ", at(host_start_ns), at(host_end_ns), "
                        "at(device_start_ns), at(device_end_ns), :batch + batch, engine_step, "
                        "is_graph, padded_tokens, is_dummy, at(host_launched_ns), "
                        "at(device_launched_ns), at(host_prepared_ns)" },
    { "batch_runs", ":run + id, :request + request, :scheduler + scheduler, first_step, stride, "
                    "steps, is_prefill, tokens, first_length" },
    { "threads", ":thread + id, " ON_NODE("process") ", tid, name" },
    { "open_spans", ":thread + thread, new_name(name), at(start_ns)" },
    { "frames", ":frame + id, function, file, line" },
    { "stack_nodes", ":stack + id, :stack + parent, :frame + frame" },
    { "stack_kinds", ":stack_kind + id, :stack + stack, state, nullif(new_name(span), 0), "
                     "holds_gil" },
    { "stack_log", ":thread + thread, at(start_ns), period_ns, "
                   "(SELECT json_group_array(1000 * :stack_kind + value) FROM json_each(entries))" },
    { "stack_receipts", ON_NODE("process") ", hz, stored, torn, missed, dropped" },
    { "series", ":series + id, metric, device, pid, :node" },
    { "sample_rows", ":series + series, at(time_ns), value" },
    { "profiles", ":profile + id, rank, device, " ON_NODE("process") ", format, level, "
                  "cann_version, torch_npu_version, :node" },
    { "operator_kinds", ":kind + id, :profile + profile, name, type, core, input_shapes, "
                        "input_types, input_formats, output_shapes, output_types, output_formats, "
                        "unit, activity, model, block_dim, count, total_ns, min_ns, max_ns, squares" },
    { "operator_metrics", ":kind + kind, metric, value" },
    { "operator_rows", ":operator + id, :kind + kind, :track + track, stream, " STRETCH ", "
                       "step, :batch + batch, :track + launch_track, at(launch_ns), "
                       ":track + call_track, at(call_ns)" },
    { "step_rows", ":profile + profile, step, :batch + batch, at(start_ns), computing_ns, "
                   "communication_ns, overlapped_ns, free_ns, bubble_ns, preparing_ns" },
    { "collective_rows", ":collective + id, :profile + profile, step, name, type, group_id, "
                         "at(start_ns), duration_ns, transit_ns, wait_ns, synchronization_ns, "
                         ":batch + batch" },
    { "transfer_rows", ":collective + collective, link, bytes, duration_ns" },
    { "matrix_rows", ":profile + profile, step, group_id, from_member, to_member, link, bytes, "
                     "duration_ns" },
    { "group_members", "group_id, member, rank" },
    { "tracks", ":track + id, :profile + profile, layer, name, 0" },
    { "slice_labels", ":label + id, name, detail" },
    { "slice_rows", ":track + track, :label + label, at(start_ns + offset_ns), "
                    "at(start_ns + offset_ns + duration_ns) - at(start_ns + offset_ns)",
                    " CROSS JOIN tracks ON id = track" },
    { "track_values", ":track + track, at(time_ns), value" },
};
// clang-format on

struct copier {
    struct merger *merger;
    const struct part *part;
    int64_t used[LENGTH(sequences)], own[LENGTH(sequences)]; /* before this part, and in it */
    char *inserts[LENGTH(tables)];
    json_t *all_names; /* each with its id */
    renumberings names;
};

static void copier_clear(struct copier *copier)
{
    for (size_t i = 0; i < LENGTH(tables); i++)
        free(copier->inserts[i]);
    json_decref(copier->all_names);
    vector_clear(&copier->names);
}

static int64_t move_time(const struct copier *copier, int64_t time_ns)
{
    return alignment_apply(&copier->part->alignment, time_clamp(time_ns));
}

static void sql_at(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
    if (sqlite3_value_type(values[0]) != SQLITE_NULL)
        sqlite3_result_int64(call,
                             move_time(sqlite3_user_data(call), sqlite3_value_int64(values[0])));
}

static int64_t renumber(const renumberings *all, int64_t id)
{
    ptrdiff_t index = id > 0 ? rows_find(all, id) : -1;

    return index < 0 ? 0 : all->items[index].to;
}

static void sql_instance(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
    const struct copier *copier = sqlite3_user_data(call);

    sqlite3_result_int64(call, renumber(&copier->part->instances, sqlite3_value_int64(values[0])));
}

static void sql_name(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
    const struct copier *copier = sqlite3_user_data(call);

    sqlite3_result_int64(call, renumber(&copier->names, sqlite3_value_int64(values[0])));
}

static void sql_entries(sqlite3_context *call, UNUSED int count, sqlite3_value **values)
{
    const struct copier *copier = sqlite3_user_data(call);
    const uint8_t *in = sqlite3_value_blob(values[0]) ?: "";
    const uint8_t *end = in + sqlite3_value_bytes(values[0]);
    struct token_entry entry = { 0 }, previous = { 0 };
    AUTO_VECTOR VECTOR(uint8_t) out = { 0 };

    while (vector_reserve(&out, TOKEN_ENTRY_SIZE_MAX) && in < end) {
        if (!token_entry_get(&in, end, &entry)) {
            sqlite3_result_error(call, "its token log is incomplete", -1);
            return;
        }
        if (entry.request < 1 || entry.request > copier->own[SEQUENCE_REQUEST])
            continue;

        struct token_entry moved = { entry.request + copier->used[SEQUENCE_REQUEST],
                                     move_time(copier, entry.time_ns), entry.count };
        int64_t *first_ns = &copier->merger->first_token_ns.items[moved.request];

        *first_ns = MIN(time_or(*first_ns, INT64_MAX), moved.time_ns);
        out.count = token_entry_put(out.items + out.count, &moved, &previous) - out.items;
        previous = moved;
    }
    if (in < end || !out.items)
        sqlite3_result_error_nomem(call);
    else
        sqlite3_result_blob64(call, out.items, out.count, SQLITE_TRANSIENT);
}

/* With NULL, takes them away again. */
static bool lend_functions(sqlite3 *db, struct copier *copier)
{
    static const struct {
        const char *name;
        void (*run)(sqlite3_context *call, int count, sqlite3_value **values);
    } functions[] = {
        { "at", sql_at },
        { "new_instance", sql_instance },
        { "new_name", sql_name },
        { "new_entries", sql_entries },
    };
    bool ok = true;

    for (size_t i = 0; i < LENGTH(functions); i++)
        ok &= sqlite3_create_function(db, functions[i].name, 1, SQLITE_UTF8 | SQLITE_DIRECTONLY,
                                      copier, copier ? functions[i].run : NULL, NULL,
                                      NULL) == SQLITE_OK;
    return ok;
}

static int count_ids(struct copier *copier, size_t sequence, struct error *error)
{
    struct session *session = copier->part->session;
    AUTO_FREE char *sql =
        text_format("SELECT iif(min(id) < 1 OR max(id) > %s OR count(id) < count(*), -1, "
                    "max(id)) FROM %s",
                    sequence == SEQUENCE_REQUEST ? "2 * count(*) + 100000" : "0x7fffffff",
                    sequences[sequence].table);
    int r =
        sql ? rows_integer(session, sql, &copier->own[sequence], error) : error_no_memory(error);

    if (r >= 0 && copier->own[sequence] < 0)
        return session_damaged(session, "its rows are numbered wrongly", error);
    return r;
}

static int copy_names(struct copier *copier, struct error *error)
{
    json_auto_t *rows = NULL;
    int r = rows_objects(copier->part->session,
                         "SELECT id, CAST(name AS TEXT) AS name FROM names ORDER BY id", 0, &rows,
                         error);

    copier->names.count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *name = params_text(row, "name", "");
        int64_t next = (int64_t)json_object_size(copier->all_names) + 1;
        int64_t id = params_integer(copier->all_names, name, next);

        if (id == next)
            writer_put(copier->merger->writer, "INSERT INTO names VALUES (?, ?)", INTEGER(id),
                       TEXT(name));
        if (json_object_set_new(copier->all_names, name, json_integer(id)) < 0 ||
            !vector_push(&copier->names, (struct renumbering){ params_integer(row, "id", 0), id }))
            return error_no_memory(error);
    }
    return r;
}

/* Nodes share the members of a group. */
static sqlite3_stmt *prepare_insert(struct copier *copier, size_t table, int columns)
{
    static const char places[] = "?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?";
    const char *name = tables[table].name;
    char **sql = &copier->inserts[table];

    *sql = *sql
               ?: text_format("INSERT OR %s INTO %s VALUES (%.*s)",
                              text_equal(name, "group_members") ? "IGNORE" : "FAIL", name,
                              2 * columns - 1, places);
    return writer_query(copier->merger->writer, *sql, NULL, 0);
}

static void bind_parameters(const struct copier *copier, sqlite3_stmt *row)
{
    sqlite3_bind_int64(row, sqlite3_bind_parameter_index(row, ":node"), copier->part->node);
    for (size_t i = 0; i < LENGTH(sequences); i++)
        sqlite3_bind_int64(row, sqlite3_bind_parameter_index(row, sequences[i].parameter),
                           copier->used[i]);
}

static int copy_table(struct copier *copier, size_t table, struct error *error)
{
    struct session *session = copier->part->session;
    struct writer *writer = copier->merger->writer;
    AUTO_FREE char *sql = text_format("SELECT %s FROM %s%s", tables[table].columns,
                                      tables[table].name, tables[table].rest ?: "");
    AUTO_STATEMENT row = NULL;
    int r = sql ? session_prepare(session, &row, sql, error) : error_no_memory(error);

    if (r < 0)
        return r;
    bind_parameters(copier, row);

    int columns = sqlite3_column_count(row);
    sqlite3_stmt *insert = prepare_insert(copier, table, columns);
    while (!(r = writer_check(writer, error)) && (r = session_step(session, row, error)) > 0) {
        for (int i = 0; i < columns; i++)
            sqlite3_bind_value(insert, i + 1, sqlite3_column_value(row, i));
        writer_next(writer, insert);

        int status = sqlite3_reset(insert);
        if (status == SQLITE_CONSTRAINT || status == SQLITE_MISMATCH)
            return session_damaged(session, "it has rows that no daemon writes", error);
    }
    return r;
}

static int copy_span(void *context, const struct span *span)
{
    const struct copier *copier = context;
    int64_t start_ns = move_time(copier, span->start_ns);

    writer_add_span(
        copier->merger->writer,
        &(struct span){ copier->used[SEQUENCE_THREAD] + span->thread,
                        renumber(&copier->names, span->name), start_ns,
                        move_time(copier, span->start_ns + span->duration_ns) - start_ns,
                        span->attributes });
    return 0;
}

/* The same mark is set on every node. The n-th of a name is one, at its earliest. */
static int copy_marks(struct copier *copier, struct error *error)
{
    struct session *session = copier->part->session;
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row,
                            "SELECT name, row_number() OVER (PARTITION BY name ORDER BY time_ns), "
                            "at(time_ns) FROM mark_rows",
                            error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        writer_put(copier->merger->writer, "INSERT INTO temp.all_marks VALUES (?, ?, ?)",
                   TEXT(row_text(row, 0) ?: ""), INTEGER(row_count(row, 1)),
                   INTEGER(time_or(row_time(row, 2), 0)));
    return r;
}

static int copy_part(struct copier *copier, struct error *error)
{
    __auto_type first_token_ns = &copier->merger->first_token_ns;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < LENGTH(sequences); i++) {
        copier->used[i] += copier->own[i];
        r = count_ids(copier, i, error);
    }
    while (r >= 0 && (int64_t)first_token_ns->count <=
                         copier->used[SEQUENCE_REQUEST] + copier->own[SEQUENCE_REQUEST])
        if (!vector_push(first_token_ns, TIME_UNKNOWN))
            return error_no_memory(error);
    r = r ?: copy_names(copier, error);
    r = r ?: copy_marks(copier, error);
    for (size_t i = 0; r >= 0 && i < LENGTH(tables); i++)
        r = copy_table(copier, i, error);
    return r ?: spans_visit(copier->part->session, CHILDREN_FIRST, copy_span, copier, error);
}

int copy_parts(struct merger *merger, const struct merge *merge, struct error *error)
{
    CLEANUP(copier_clear) struct copier copier = { merger, .all_names = json_object() };

    writer_execute(merger->writer, "CREATE TEMP TABLE all_marks (name, nth, time_ns)");
    VECTOR_FOREACH (part, &merger->parts) {
        sqlite3 *db = part->session->db;

        merge->progress("Merging node %jd of %zu", (intmax_t)part->node, merger->parts.count);
        copier.part = part;

        int r = lend_functions(db, &copier) ? copy_part(&copier, error) : error_no_memory(error);
        lend_functions(db, NULL);
        sqlite3_db_release_memory(db);
        if (r < 0)
            return r;
    }
    writer_execute(merger->writer, "INSERT INTO mark_rows SELECT min(time_ns), name FROM all_marks "
                                   "GROUP BY name, nth ORDER BY 1");
    return writer_check(merger->writer, error);
}
