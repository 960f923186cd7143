#include "output/trace.h"

#include "analysis/nodes.h"
#include "output/tracer.h"

static const char *const layer_names[] = { "requests",  "batches",  "members",       "spans",
                                           "stacks",    "counters", "marks",         "framework",
                                           "cann",      "hardware", "communication", "overlap",
                                           "frequency", "hbm",      "memory",        "flows",
                                           "steps",     NULL };

const struct param trace_params[] = {
    FILTER_RANGE_PARAMS,
    FILTER_INSTANCE_PARAM,
    { "layers", PARAM_LIST, .choices = layer_names, .help = "only these layers" },
    { 0 },
};

static int trace_marks(struct tracer *tracer, struct error *error)
{
    AUTO_STATEMENT row = NULL;

    if (!tracer_has_layer(tracer, "marks"))
        return 0;

    int r = session_prepare(tracer->session, &row, "SELECT time_ns, name FROM mark_rows", error);
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0)
        if (tracer_holds(tracer, row_time(row, 0))) {
            tracer_instant(tracer, (struct track){ 0 }, "mark", row_text(row, 1) ?: "",
                           row_time(row, 0));
            tracer_end(tracer);
        }
    return r;
}

// clang-format off
static const char processes_sql[] =
    "SELECT p.id, pid, left_ns, printf('%s%s%s', name, ': ' || role, ' rank ' || rank), "
    NODE_OF("p.id") " FROM processes p JOIN instances i ON i.id = instance "
    "WHERE " TRACER_HAS_INSTANCE " ORDER BY p.id";
// clang-format on

/* Spans and counters both go under these. */
static int trace_processes(struct tracer *tracer, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = tracer_prepare(tracer, &row, processes_sql, error);

    tracer->processes.count = 0;
    while (r >= 0 && (r = tracer_step(tracer, row, error)) > 0) {
        int16_t node = row_node(row, 4);
        int64_t end_ns = time_clamp(session_node(tracer->session, node).end_ns);
        struct traced_process process = { sqlite3_column_int64(row, 0),
                                          sqlite3_column_int64(row, 1),
                                          time_or(row_time(row, 2), end_ns), .node = node };

        process.pid =
            tracer_add_process(tracer, node, process.host_pid, "%s", row_text(row, 3) ?: "");
        if (!vector_push(&tracer->processes, process))
            return error_no_memory(error);
    }
    return r;
}

/* A part writes whichever of its layers are asked for. */
static int (*const parts[])(struct tracer *tracer, struct error *error) = {
    trace_marks,  trace_requests, trace_batches, trace_processes, trace_spans,
    trace_stacks, trace_steps,    trace_samples, trace_operators,
};

/* A session that lacks the instance is left out, but one of them must have it. */
static int check_instance(struct session *const *sessions, size_t count, const json_t *params,
                          struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < count; i++) {
        int64_t id;

        r = filter_instance(sessions[i], params, &id, error);
        if (r != -EINVAL)
            break;
    }
    return r;
}

static int trace_session(struct tracer *tracer, struct session *session, int64_t origin_ns,
                         struct range range, struct error *error)
{
    int r = filter_instance(session, tracer->params, &tracer->instance, error);

    if (r == -EINVAL)
        return 0;
    tracer->has_instance = r > 0;
    tracer->session = session;
    tracer->offset_ns = time_clamp(session->origin_ns - origin_ns);
    tracer->window_end_ns = time_clamp(session->duration_ns);
    /* Viewers drop events that have negative times. */
    tracer->range.from_ns = clamp(range.from_ns, 0, INT64_MAX) - tracer->offset_ns;
    tracer->range.to_ns = range.to_ns - tracer->offset_ns;
    for (size_t i = 0; r >= 0 && i < LENGTH(parts); i++)
        r = parts[i](tracer, error);
    return r;
}

static int describe_sessions(struct session *const *sessions, size_t count, struct stream *stream,
                             struct error *error)
{
    stream_put(stream, "\"otherData\":{\"version\":\"npuprof " NPUPROF_VERSION "\",\"sessions\":[");
    for (size_t i = 0; i < count; i++) {
        json_auto_t *description = NULL, *nodes = NULL;
        int r = session_describe(sessions[i], &description, error);

        if (r < 0)
            return r;
        if (sessions[i]->nodes.count > 0 && (r = nodes_list(sessions[i], &nodes, error)) < 0)
            return r;
        json_object_set(description, "nodes", nodes);
        stream_put(stream, i > 0 ? "," : "");
        stream_json(stream, description);
    }
    stream_put(stream, "]}");
    return 0;
}

static int trace_sessions(struct tracer *tracer, struct session *const *sessions, size_t count,
                          struct error *error)
{
    int64_t origin_ns = INT64_MAX;
    struct range range;
    int r = filter_range(tracer->params, &range, error);

    if (r >= 0)
        r = check_instance(sessions, count, tracer->params, error);
    for (size_t i = 0; i < count; i++)
        if (sessions[i]->origin_ns < origin_ns)
            origin_ns = sessions[i]->origin_ns;

    stream_put(tracer->stream, "{\"traceEvents\":[");
    for (size_t i = 0; r >= 0 && i < count; i++)
        r = trace_session(tracer, sessions[i], origin_ns, range, error);
    if (r < 0)
        return r;

    stream_put(tracer->stream, "\n],\n");
    r = describe_sessions(sessions, count, tracer->stream, error);
    stream_put(tracer->stream, "}\n");
    return r;
}

static int write_encoded(struct session *const *sessions, size_t count, const json_t *params,
                         FILE *out, enum stream_encoding encoding, struct error *error)
{
    AUTO(stream) stream = NULL;
    json_auto_t *taken_ids = json_object();
    int r = stream_new(&stream, out, encoding, error);

    if (r < 0)
        return r;

    struct tracer tracer = { stream, params, count > 1, .taken_ids = taken_ids };
    r = trace_sessions(&tracer, sessions, count, error);
    vector_clear(&tracer.processes);
    return r < 0 ? r : stream_finish(stream, error);
}

int trace_write(struct session *const *sessions, size_t count, const json_t *params, FILE *out,
                struct error *error)
{
    return write_encoded(sessions, count, params, out, STREAM_PLAIN, error);
}

int trace_write_gzip(struct session *const *sessions, size_t count, const json_t *params, FILE *out,
                     struct error *error)
{
    return write_encoded(sessions, count, params, out, STREAM_GZIP, error);
}
