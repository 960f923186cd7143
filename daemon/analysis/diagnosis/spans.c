#include "analysis/diagnosis/stages.h"
#include "base/text.h"
#include "proto/hash.h"
#include "session/span_pack.h"

static const char *const span_names[ACTIVITY_COUNT] = {
    [ACTIVITY_GC] = "gc",
    [ACTIVITY_COMPILE] = "compile",
    [ACTIVITY_DETOKENIZE] = "detokenize",
    [ACTIVITY_DELIVER] = "deliver",
};

struct span_thread {
    int64_t id;
    struct engine_process *process;
};

/* A moment of a request's, or the end of a span that names it, under the engine's id for it. */
struct named_event {
    uint64_t name_hash;
    int64_t time_ns;
    int64_t row; /* the request's; for a span, the index of its process */
    enum leg leg;
    bool is_request;
};

typedef SPOOL(struct named_event) named_events;

struct span_reader {
    struct deployment *deployment;
    int64_t names[ACTIVITY_COUNT], tokenize_name; /* rows, or 0 */
    VECTOR(struct span_thread) threads;
    named_events arrivals, finishes; /* with the "tokenize" spans, and the "deliver" spans */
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

static uint64_t name_hash(int64_t instance_id, const char *name)
{
    return hash_bytes(instance_id, name, strlen(name));
}

/* An engine that reports no submission may still have a span of the tokenizing. */
static const char arrivals_sql[] =
    "SELECT instance, name, coalesce(arrived_ns, first_seen_ns), id, 0 FROM request_rows "
    "WHERE submitted_ns IS NULL UNION ALL "
    "SELECT l.instance, iif(is_prefill, l.name, r.name), coalesce(l.arrived_ns, l.first_seen_ns), "
    "  id, 1 + (is_prefill != 0) FROM leg_rows l CROSS JOIN request_rows r USING (id) "
    "WHERE l.submitted_ns IS NULL";

static const char finishes_sql[] =
    "SELECT instance, name, finished_ns, id, 0 FROM request_rows WHERE finished_ns NOT NULL";

static bool add_request(void *context, sqlite3_stmt *row)
{
    named_events *events = context;
    struct named_event event = {
        .name_hash = name_hash(sqlite3_column_int64(row, 0), row_text(row, 1) ?: ""),
        .time_ns = time_or(row_time(row, 2), 0),
        .row = sqlite3_column_int64(row, 3),
        .leg = sqlite3_column_int(row, 4),
        .is_request = true,
    };

    return spool_push(events, event);
}

static bool add_named_span(named_events *events, const struct span_reader *reader,
                           const struct engine_process *process, int64_t time_ns,
                           const char *attributes)
{
    json_auto_t *object = json_loads(attributes ?: "", 0, NULL);
    const char *request = json_string_value(json_object_get(object, "request"));

    return !request || spool_push(events, (struct named_event){
                                              name_hash(process->instance_id, request), time_ns,
                                              process - reader->deployment->processes.items });
}

/* ACTIVITY_COUNT if the span is of none. */
static enum activity activity_of(const struct span_reader *reader, const struct span *span)
{
    enum activity activity = 0;

    while (activity < ACTIVITY_COUNT && span->name != reader->names[activity])
        activity++;
    return activity;
}

static int add_span(void *context, const struct span *span)
{
    struct span_reader *reader = context;
    enum activity activity = activity_of(reader, span);

    if (activity == ACTIVITY_COUNT && span->name != reader->tokenize_name)
        return 0;

    ptrdiff_t index = rows_find(&reader->threads, span->thread);
    struct engine_process *process = index < 0 ? NULL : reader->threads.items[index].process;
    struct time_range time = { span->start_ns, time_clamp(span->start_ns + span->duration_ns) };
    named_events *events = activity == ACTIVITY_DELIVER ? &reader->finishes
                           : activity == ACTIVITY_COUNT ? &reader->arrivals
                                                        : NULL;
    if (!process)
        return 0;

    bool is_added = events ? add_named_span(events, reader, process, time.end_ns, span->attributes)
                           : spool_push(&process->spans[activity], time);
    return is_added ? 0 : -ENOMEM;
}

int time_range_compare(const void *a, const void *b)
{
    const struct time_range *left = a, *right = b;

    return ORDER(left->start_ns, right->start_ns) ?: ORDER(left->end_ns, right->end_ns);
}

/* By name, and then backwards in time. */
static int compare_events(const void *a, const void *b)
{
    const struct named_event *left = a, *right = b;

    return ORDER(left->name_hash, right->name_hash)
               ?: ORDER(right->time_ns, left->time_ns) ?: ORDER(left->is_request, right->is_request);
}

static int compare_requests(const void *a, const void *b)
{
    return ORDER(((const struct handover *)a)->request, ((const struct handover *)b)->request);
}

typedef bool match_taker(struct deployment *deployment, const struct named_event *request,
                         const struct named_event *span);

static bool add_handover(struct deployment *deployment, const struct named_event *arrival,
                         const struct named_event *span)
{
    return spool_push(&deployment->handovers,
                      (struct handover){ arrival->row, span->time_ns, arrival->leg });
}

static bool add_delivery(struct deployment *deployment, const struct named_event *finish,
                         const struct named_event *span)
{
    return spool_push(&deployment->processes.items[span->row].spans[ACTIVITY_DELIVER],
                      (struct time_range){ finish->time_ns, span->time_ns });
}

/* Ids recur, so a request's span is the first with its id that follows it, and is no other's. */
static bool match(struct deployment *deployment, named_events *events, match_taker *take)
{
    struct named_event before = { .is_request = true };

    if (!spool_sort(events, compare_events))
        return false;
    SPOOL_FOREACH (event, events) {
        if (event->is_request && !before.is_request && before.name_hash == event->name_hash &&
            !take(deployment, event, &before))
            return false;
        before = *event;
    }
    spool_clear(events);
    return true;
}

static bool sort_spans(struct deployment *deployment)
{
    VECTOR_FOREACH (process, &deployment->processes)
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            if (!spool_sort(&process->spans[activity], time_range_compare))
                return false;
    return spool_sort(&deployment->handovers, compare_requests);
}

int spans_load(struct deployment *deployment, struct error *error)
{
    struct span_reader reader = { deployment };
    int r = deployment_read(deployment, "SELECT id, name FROM names", add_name, &reader, error);

    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, process FROM threads ORDER BY id", add_thread,
                            &reader, error);
    if (r >= 0 && reader.tokenize_name)
        r = deployment_read(deployment, arrivals_sql, add_request, &reader.arrivals, error);
    if (r >= 0 && reader.names[ACTIVITY_DELIVER])
        r = deployment_read(deployment, finishes_sql, add_request, &reader.finishes, error);
    if (reader.arrivals.count == 0)
        reader.tokenize_name = 0;
    if (r >= 0)
        r = spans_visit(deployment->session, CHILDREN_FIRST, add_span, &reader, error);
    if (r >= 0 && !(match(deployment, &reader.arrivals, add_handover) &&
                    match(deployment, &reader.finishes, add_delivery) && sort_spans(deployment)))
        r = error_no_memory(error);
    vector_clear(&reader.threads);
    spool_clear(&reader.arrivals);
    spool_clear(&reader.finishes);
    return r;
}
