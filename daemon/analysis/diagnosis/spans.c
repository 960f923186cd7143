#include <inttypes.h>

#include "analysis/diagnosis/stages.h"
#include "analysis/rank_step.h"
#include "base/text.h"
#include "proto/hash.h"

static const char *const span_names[ACTIVITY_COUNT] = {
    [ACTIVITY_GC] = "gc",
    [ACTIVITY_COMPILE] = "compile",
    [ACTIVITY_DETOKENIZE] = "detokenize",
};

struct span_thread {
    int64_t id;
    struct engine_process *process;
};

/* A request's arrival, or the end of a "tokenize" span, under the engine's id for the request. */
struct named_event {
    uint64_t name_hash;
    int64_t time_ns;
    int64_t request; /* this and the next only of an arrival */
    enum leg leg;
    bool is_arrival;
};

struct span_reader {
    struct deployment *deployment;
    int64_t names[ACTIVITY_COUNT], tokenize_name; /* rows, or 0 */
    VECTOR(struct span_thread) threads;
    SPOOL(struct named_event) events;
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

static bool add_arrival(void *context, sqlite3_stmt *row)
{
    struct span_reader *reader = context;
    struct named_event arrival = {
        .name_hash = name_hash(sqlite3_column_int64(row, 0), row_text(row, 1) ?: ""),
        .time_ns = time_or(row_time(row, 2), 0),
        .request = sqlite3_column_int64(row, 3),
        .leg = sqlite3_column_int(row, 4),
        .is_arrival = true,
    };

    return spool_push(&reader->events, arrival);
}

static bool add_tokenized(struct span_reader *reader, const struct engine_process *process,
                          int64_t time_ns, const char *attributes)
{
    json_auto_t *object = attributes ? json_loads(attributes, 0, NULL) : NULL;
    const char *request = json_string_value(json_object_get(object, "request"));

    return !request ||
           spool_push(&reader->events,
                      (struct named_event){ name_hash(process->instance_id, request), time_ns });
}

static bool add_span(void *context, sqlite3_value **columns)
{
    struct span_reader *reader = context;
    int64_t name = sqlite3_value_int64(columns[0]), thread = sqlite3_value_int64(columns[1]);
    ptrdiff_t index = rows_find(&reader->threads, thread);
    struct engine_process *process = index < 0 ? NULL : reader->threads.items[index].process;
    int64_t start_ns = time_clamp(sqlite3_value_int64(columns[2]));
    int64_t end_ns = time_clamp(start_ns + clamp(sqlite3_value_int64(columns[3]), 0, TIME_MAX));

    for (enum activity activity = 0; process && activity < ACTIVITY_COUNT; activity++)
        if (name == reader->names[activity])
            return spool_push(&process->spans[activity], (struct time_range){ start_ns, end_ns });
    if (process && name == reader->tokenize_name)
        return add_tokenized(reader, process, end_ns, (const char *)sqlite3_value_text(columns[4]));
    return true;
}

static int scan_spans(struct span_reader *reader, struct error *error)
{
    const int64_t *names = reader->names;
    AUTO_FREE char *sql = text_format(
        "SELECT scan(?, name, thread, start_ns, duration_ns, attributes) FROM span_rows "
        "WHERE name = %" PRId64 " OR +name = %" PRId64 " OR +name = %" PRId64
        " OR +name = %" PRId64,
        names[ACTIVITY_DETOKENIZE], names[ACTIVITY_GC], names[ACTIVITY_COMPILE],
        reader->tokenize_name);

    return sql ? rows_scan(reader->deployment->session, sql, add_span, reader, error)
               : error_no_memory(error);
}

static bool add_turn(void *context, int64_t process_id, int32_t batch, const struct rank_step *step)
{
    struct deployment *deployment = context;
    ptrdiff_t index = rows_find(&deployment->processes, process_id);

    if (index < 0)
        return true;

    struct engine_process *process = &deployment->processes.items[index];
    struct device_step device = device_step_of(step, TIME_UNKNOWN);
    struct turn turn = { step->host_start_ns,
                         rank_step_launched_ns(step),
                         device.ranks ? device.fed_ns : TIME_UNKNOWN,
                         device.ranks ? device.end_ns : TIME_UNKNOWN,
                         (int32_t)clamp(device.lag_ns, 0, INT32_MAX),
                         batch };

    process->first_step_ns = MIN(process->first_step_ns, turn.start_ns);
    return !batch || turn.launched_ns == TIME_UNKNOWN || spool_push(&process->turns, turn);
}

static int compare_turns(const void *a, const void *b)
{
    const struct turn *left = a, *right = b;

    return ORDER(left->batch, right->batch) ?: ORDER(left->start_ns, right->start_ns);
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
               ?: ORDER(right->time_ns, left->time_ns) ?: ORDER(left->is_arrival, right->is_arrival);
}

static int compare_requests(const void *a, const void *b)
{
    return ORDER(((const struct handover *)a)->request, ((const struct handover *)b)->request);
}

/* Ids recur, so a request's span is the first with its id that follows its arrival. */
static bool match_handovers(struct span_reader *reader)
{
    struct named_event span = { .time_ns = TIME_UNKNOWN };

    if (!spool_sort(&reader->events, compare_events))
        return false;
    SPOOL_FOREACH (event, &reader->events)
        if (!event->is_arrival)
            span = *event;
        else if (span.time_ns != TIME_UNKNOWN && span.name_hash == event->name_hash &&
                 !spool_push(&reader->deployment->handovers,
                             (struct handover){ event->request, span.time_ns, event->leg }))
            return false;
    spool_clear(&reader->events);
    return spool_sort(&reader->deployment->handovers, compare_requests);
}

static bool sort_spans(struct deployment *deployment)
{
    VECTOR_FOREACH (process, &deployment->processes) {
        for (enum activity activity = 0; activity < ACTIVITY_COUNT; activity++)
            if (!spool_sort(&process->spans[activity], time_range_compare))
                return false;
        if (!spool_sort(&process->turns, compare_turns))
            return false;
    }
    return true;
}

int spans_load(struct deployment *deployment, struct error *error)
{
    struct span_reader reader = { deployment };
    int r = deployment_read(deployment, "SELECT id, name FROM names", add_name, &reader, error);

    if (r >= 0)
        r = deployment_read(deployment, "SELECT id, process FROM threads ORDER BY id", add_thread,
                            &reader, error);
    if (r >= 0 && reader.tokenize_name)
        r = deployment_read(deployment, arrivals_sql, add_arrival, &reader, error);
    if (reader.events.count == 0)
        reader.tokenize_name = 0;
    if (r >= 0)
        r = scan_spans(&reader, error);
    if (r >= 0)
        r = rank_steps_visit(deployment->session, "true", add_turn, deployment, error);
    if (r >= 0 && !(sort_spans(deployment) && match_handovers(&reader)))
        r = error_no_memory(error);
    vector_clear(&reader.threads);
    spool_clear(&reader.events);
    return r;
}
