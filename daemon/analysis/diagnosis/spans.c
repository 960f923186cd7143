#include <inttypes.h>

#include "analysis/diagnosis/stages.h"
#include "base/text.h"

static const char *const span_names[ACTIVITY_COUNT] = {
    [ACTIVITY_GC] = "gc",
    [ACTIVITY_COMPILE] = "compile",
    [ACTIVITY_FORWARD] = "forward",
    [ACTIVITY_DETOKENIZE] = "detokenize",
};

struct span_thread {
    int64_t id;
    struct engine_process *process;
};

/* The end of a "tokenize" span. */
struct handover {
    uint64_t name_hash;
    int64_t time_ns;
};

struct span_reader {
    struct deployment *deployment;
    int64_t names[ACTIVITY_COUNT], tokenize_name; /* rows, or 0 */
    VECTOR(struct span_thread) threads;
    VECTOR(struct handover) handovers;
    bool is_out_of_memory;
};

static bool add_name(void *context, sqlite3_stmt *row)
{
    struct span_reader *reader = context;
    const char *name = row_text(row, 1) ?: "";

    for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
        if (text_equal(name, span_names[activity]))
            reader->names[activity] = sqlite3_column_int64(row, 0);
    if (text_equal(name, "tokenize"))
        reader->tokenize_name = sqlite3_column_int64(row, 0);
    return true;
}

static bool add_thread(void *context, sqlite3_stmt *row)
{
    struct span_reader *reader = context;
    int64_t process_id = sqlite3_column_int64(row, 1);
    ptrdiff_t index = rows_find(&reader->deployment->processes, process_id);
    struct engine_process *process = index < 0 ? NULL : &reader->deployment->processes.items[index];

    return vector_push(&reader->threads,
                       (struct span_thread){ sqlite3_column_int64(row, 0), process });
}

static bool add_handover(struct span_reader *reader, const struct engine_process *process,
                         int64_t time_ns, const char *attributes)
{
    json_auto_t *object = attributes ? json_loads(attributes, 0, NULL) : NULL;
    const char *request = json_string_value(json_object_get(object, "request"));

    return !request ||
           vector_push(&reader->handovers,
                       (struct handover){ name_hash(process->instance_id, request), time_ns });
}

static bool add_span(struct span_reader *reader, sqlite3_value **columns)
{
    int64_t name = sqlite3_value_int64(columns[0]), thread = sqlite3_value_int64(columns[1]);
    ptrdiff_t index = rows_find(&reader->threads, thread);
    struct engine_process *process = index < 0 ? NULL : reader->threads.items[index].process;
    int64_t start_ns = time_clamp(sqlite3_value_int64(columns[2]));
    int64_t end_ns = time_clamp(start_ns + clamp(sqlite3_value_int64(columns[3]), 0, TIME_MAX));

    for (enum activity activity = 0; process && activity < ACTIVITY_COUNT; activity++)
        if (name == reader->names[activity])
            return vector_push(&process->spans[activity], (struct time_range){ start_ns, end_ns });
    if (process && name == reader->tokenize_name)
        return add_handover(reader, process, end_ns, (const char *)sqlite3_value_text(columns[4]));
    return true;
}

static void scan_span(sqlite3_context *call, UNUSED int count, sqlite3_value **columns)
{
    struct span_reader *reader = sqlite3_user_data(call);

    reader->is_out_of_memory |= !add_span(reader, columns);
}

static void end_scan(UNUSED sqlite3_context *call)
{
}

/* Eight ranks leave millions of spans in an hour, and an aggregate gets them fastest. */
static int scan_spans(struct span_reader *reader, struct error *error)
{
    struct session *session = reader->deployment->session;
    const int64_t *names = reader->names;
    AUTO_FREE char *sql = text_format(
        "SELECT scan_span(name, thread, start_ns, duration_ns, attributes) FROM span_rows "
        "WHERE name = %" PRId64 " OR +name = %" PRId64 " OR +name = %" PRId64 " OR +name = %" PRId64
        " OR +name = %" PRId64,
        names[ACTIVITY_FORWARD], names[ACTIVITY_DETOKENIZE], names[ACTIVITY_GC],
        names[ACTIVITY_COMPILE], reader->tokenize_name);
    int64_t nothing;

    if (!sql ||
        sqlite3_create_function(session->db, "scan_span", 5, SQLITE_UTF8 | SQLITE_DIRECTONLY,
                                reader, NULL, scan_span, end_scan) != SQLITE_OK)
        return error_no_memory(error);

    int r = rows_integer(session, sql, &nothing, error);
    sqlite3_create_function(session->db, "scan_span", 5, SQLITE_UTF8, NULL, NULL, NULL, NULL);
    return reader->is_out_of_memory ? error_no_memory(error) : r;
}

int time_range_compare(const void *a, const void *b)
{
    const struct time_range *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->end_ns, right->end_ns);
}

static void sort_spans(time_ranges *spans)
{
    for (size_t i = 1; i < spans->count; i++)
        if (spans->items[i].start_ns < spans->items[i - 1].start_ns) {
            vector_sort(spans, time_range_compare);
            return;
        }
}

static int compare_handovers(const void *a, const void *b)
{
    const struct handover *left = a, *right = b;

    return ORDER(left->name_hash, right->name_hash) ?: ORDER(left->time_ns, right->time_ns);
}

/* Ids recur, so a request's is the first with its id that follows its arrival. */
static void find_handover(const struct span_reader *reader, struct request_timeline *timeline)
{
    struct handover wanted = { timeline->name_hash, timeline->life.start_ns };
    const struct handover *all = reader->handovers.items;
    size_t next =
        vector_count_before(&reader->handovers, each, compare_handovers(each, &wanted) < 0);
    timeline->has_handover = next < reader->handovers.count &&
                             all[next].name_hash == wanted.name_hash &&
                             all[next].time_ns <= timeline->life.end_ns;
    if (timeline->has_handover)
        timeline->handed_ns = MIN(all[next].time_ns, timeline->life.prefill_ns);
}

/* An engine that reports no submission may still have a span of the tokenizing. */
static void place_handover(const struct span_reader *reader, struct request_timeline *timeline)
{
    timeline->has_handover = timeline->request->submitted_ns != TIME_UNKNOWN;
    if (timeline->has_handover)
        timeline->handed_ns = timeline->life.pickup_ns;
    else
        find_handover(reader, timeline);

    int64_t kv_ns =
        MAX(timeline->handed_ns, timeline->life.queue_ns) + MAX(timeline->remote_kv_ns, 0);
    timeline->ready_ns =
        timeline->remote_kv_ns > 0 ? MIN(kv_ns, timeline->life.prefill_ns) : timeline->handed_ns;
}

int spans_load(struct deployment *deployment, struct error *error)
{
    struct span_reader reader = { deployment };
    int r = deployment_read(deployment, "SELECT id, name FROM names", add_name, &reader, error);

    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, process FROM threads ORDER BY id", add_thread,
                            &reader, error);
    if (r >= 0)
        r = scan_spans(&reader, error);
    VECTOR_FOREACH (process, &deployment->processes)
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            sort_spans(&process->spans[activity]);
    vector_sort(&reader.handovers, compare_handovers);
    for (size_t i = 0; i < deployment->timeline_count; i++)
        place_handover(&reader, &deployment->timelines[i]);
    vector_clear(&reader.threads);
    vector_clear(&reader.handovers);
    return r;
}
