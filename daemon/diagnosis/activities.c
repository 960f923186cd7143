#include <inttypes.h>

#include "base/text.h"
#include "diagnosis/stages.h"

static const char *const span_names[ACTIVITY_COUNT] = {
    [ACTIVITY_GC] = "gc",
    [ACTIVITY_COMPILE] = "compile",
    [ACTIVITY_FORWARD] = "forward",
    [ACTIVITY_DETOKENIZE] = "detokenize",
};

struct span_thread {
    int64_t id;
    struct actor *actor;
};

/* The end of a "tokenize" span. */
struct handover {
    uint64_t name_hash;
    int64_t time_ns;
};

struct span_reader {
    struct scene *scene;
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
    int64_t process = sqlite3_column_int64(row, 1);
    ptrdiff_t index = rows_find(&reader->scene->actors, process);
    struct actor *actor = index < 0 ? NULL : &reader->scene->actors.items[index];

    return vector_push(&reader->threads,
                       (struct span_thread){ sqlite3_column_int64(row, 0), actor });
}

static bool add_handover(struct span_reader *reader, const struct actor *actor, int64_t time_ns,
                         const char *attributes)
{
    json_auto_t *object = attributes ? json_loads(attributes, 0, NULL) : NULL;
    const char *request = json_string_value(json_object_get(object, "request"));

    return !request ||
           vector_push(&reader->handovers,
                       (struct handover){ name_hash(actor->instance_id, request), time_ns });
}

static bool add_span(struct span_reader *reader, sqlite3_value **columns)
{
    int64_t name = sqlite3_value_int64(columns[0]), thread = sqlite3_value_int64(columns[1]);
    ptrdiff_t index = rows_find(&reader->threads, thread);
    struct actor *actor = index < 0 ? NULL : reader->threads.items[index].actor;
    int64_t start_ns = time_clamp(sqlite3_value_int64(columns[2]));
    int64_t end_ns = time_clamp(start_ns + clamp(sqlite3_value_int64(columns[3]), 0, TIME_MAX));

    for (enum activity activity = 0; actor && activity < ACTIVITY_COUNT; activity++)
        if (name == reader->names[activity])
            return vector_push(&actor->spans[activity], (struct stretch){ start_ns, end_ns });
    if (actor && name == reader->tokenize_name)
        return add_handover(reader, actor, end_ns, (const char *)sqlite3_value_text(columns[4]));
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
    struct session *session = reader->scene->session;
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

int stretch_compare(const void *a, const void *b)
{
    const struct stretch *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->end_ns, right->end_ns);
}

static void sort_spans(stretches *spans)
{
    for (size_t i = 1; i < spans->count; i++)
        if (spans->items[i].start_ns < spans->items[i - 1].start_ns) {
            vector_sort(spans, stretch_compare);
            return;
        }
}

static int compare_handovers(const void *a, const void *b)
{
    const struct handover *left = a, *right = b;

    return ORDER(left->name_hash, right->name_hash) ?: ORDER(left->time_ns, right->time_ns);
}

/* Ids recur, so a request's is the first with its id that follows its arrival. */
static void find_handover(const struct span_reader *reader, struct stay *stay)
{
    struct handover wanted = { stay->name_hash, stay->life.start_ns };
    const struct handover *all = reader->handovers.items;
    size_t next =
        vector_count_before(&reader->handovers, each, compare_handovers(each, &wanted) < 0);
    stay->has_handover = next < reader->handovers.count &&
                         all[next].name_hash == wanted.name_hash &&
                         all[next].time_ns <= stay->life.end_ns;
    if (stay->has_handover)
        stay->handed_ns = MIN(all[next].time_ns, stay->life.prefill_ns);
}

/* An engine that reports no submission may still have a span of the tokenizing. */
static void place_handover(const struct span_reader *reader, struct stay *stay)
{
    stay->has_handover = stay->request->submitted_ns != TIME_UNKNOWN;
    if (stay->has_handover)
        stay->handed_ns = stay->life.pickup_ns;
    else
        find_handover(reader, stay);

    int64_t kv_ns = MAX(stay->handed_ns, stay->life.queue_ns) + MAX(stay->remote_kv_ns, 0);
    stay->ready_ns = stay->remote_kv_ns > 0 ? MIN(kv_ns, stay->life.prefill_ns) : stay->handed_ns;
}

int activities_load(struct scene *scene, struct error *error)
{
    struct span_reader reader = { scene };
    int r = scene_read(scene, "SELECT id, name FROM names", add_name, &reader, error);

    if (r >= 0)
        r = scene_read(scene, "SELECT id, process FROM threads ORDER BY id", add_thread, &reader,
                       error);
    if (r >= 0)
        r = scan_spans(&reader, error);
    VECTOR_FOREACH (actor, &scene->actors)
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            sort_spans(&actor->spans[activity]);
    vector_sort(&reader.handovers, compare_handovers);
    for (size_t i = 0; i < scene->stay_count; i++)
        place_handover(&reader, &scene->stays[i]);
    vector_clear(&reader.threads);
    vector_clear(&reader.handovers);
    return r;
}
