/*
 * A request is a trace: one server span, with a child for each stage that it reached. Unlike
 * protobuf's own JSON, OTLP's has ids in hexadecimal and enums as numbers.
 */
#include "output/otlp.h"

#include <inttypes.h>

#include "analysis/filter.h"
#include "analysis/request.h"
#include "base/text.h"
#include "output/stream.h"
#include "proto/hash.h"

#define BATCH_DEFAULT 128 /* so at most 512 spans, as OpenTelemetry's own exporters send */

enum {
    KIND_INTERNAL = 1,
    KIND_SERVER = 2,
};

const struct param otlp_params[] = {
    FILTER_RANGE_PARAMS,
    FILTER_INSTANCE_PARAM,
    { "batch_size", PARAM_INTEGER, 1, 10000, .help = "requests in each message; by default 128" },
    { 0 },
};

enum {
    COLUMN_NAME = REQUEST_COLUMN_COUNT,
    COLUMN_CALLER_ID,
    COLUMN_REASON,
    COLUMN_REMOTE_KV,
    COLUMN_NODE,
    COLUMN_MODEL,
};

static const char requests_sql[] =
    "SELECT " REQUEST_COLUMNS ", r.name, r.caller_id, r.finish_reason, r.remote_kv_ns, r.node, "
    "    i.name "
    "FROM request_rows r CROSS JOIN instances i ON i.id = r.instance "
    "WHERE (?1 IS NULL OR r.instance = ?1) AND coalesce(arrived_ns, first_seen_ns) >= ?2 "
    "    AND coalesce(arrived_ns, first_seen_ns) < ?3 "
    "ORDER BY r.instance, r.node, r.id";

static const char resource_sql[] =
    "SELECT coalesce((SELECT name FROM nodes WHERE id = ?2), "
    "                (SELECT value FROM host_facts WHERE key = 'hostname')), "
    "    (SELECT value FROM processes p CROSS JOIN process_facts ON process = p.id "
    "     WHERE instance = ?1 AND key = 'engine'), "
    "    (SELECT max(simulated) FROM devices)";

struct exporter {
    struct session *session;
    otlp_sink *sink;
    void *context;
    json_t *description;
    sqlite3_stmt *row, *resource;
    int64_t instance, node; /* that `resource` stands on */
    uint64_t seed;

    /* The message that is being made. */
    FILE *memory;
    char *text;
    size_t size;
    struct stream *out;
    int64_t requests, spans;
    bool is_first_attribute;
};

static void drop_message(struct exporter *exporter)
{
    stream_free(TAKE(exporter->out));
    if (exporter->memory)
        fclose(TAKE(exporter->memory));
    free(TAKE(exporter->text));
    exporter->requests = exporter->spans = 0;
}

static void exporter_clear(struct exporter *exporter)
{
    drop_message(exporter);
    sqlite3_finalize(exporter->row);
    sqlite3_finalize(exporter->resource);
    json_decref(exporter->description);
}

static void begin_attributes(struct exporter *exporter)
{
    stream_put(exporter->out, "\"attributes\":[");
    exporter->is_first_attribute = true;
}

/* The value and "}}" follow. */
static struct stream *begin_attribute(struct exporter *exporter, const char *key, const char *type)
{
    stream_put(exporter->out, exporter->is_first_attribute ? "{\"key\":" : ",{\"key\":");
    stream_string(exporter->out, key);
    stream_put(exporter->out, ",\"value\":{\"");
    stream_put(exporter->out, type);
    stream_put(exporter->out, "\":");
    exporter->is_first_attribute = false;
    return exporter->out;
}

/* These three leave out what is unknown. */
static void put_text(struct exporter *exporter, const char *key, const char *value)
{
    if (!value)
        return;
    stream_string(begin_attribute(exporter, key, "stringValue"), value);
    stream_put(exporter->out, "}}");
}

static void put_count(struct exporter *exporter, const char *key, int64_t value)
{
    if (value == COUNT_UNKNOWN)
        return;
    stream_put(begin_attribute(exporter, key, "intValue"), "\"");
    stream_integer(exporter->out, value);
    stream_put(exporter->out, "\"}}");
}

static void put_seconds(struct exporter *exporter, const char *key, double ms)
{
    if (isnan(ms))
        return;
    stream_real(begin_attribute(exporter, key, "doubleValue"), ms / 1000);
    stream_put(exporter->out, "}}");
}

static void put_labels(struct exporter *exporter)
{
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(exporter->description, "labels"), name, value) {
        AUTO_FREE char *key = text_format("npuprof.label.%s", name);

        if (key)
            put_text(exporter, key, json_string_value(value));
        else
            exporter->out->failure = ENOMEM;
    }
}

static int begin_message(struct exporter *exporter, struct error *error)
{
    exporter->memory = open_memstream(&exporter->text, &exporter->size);

    int r = exporter->memory ? stream_new(&exporter->out, exporter->memory, STREAM_PLAIN, error)
                             : error_no_memory(error);
    if (r < 0)
        return r;
    stream_put(exporter->out, "{\"resourceSpans\":[{\"resource\":{");
    begin_attributes(exporter);
    put_text(exporter, "service.name", row_text(exporter->row, COLUMN_MODEL));
    put_text(exporter, "host.name", row_text(exporter->resource, 0));
    put_text(exporter, "npuprof.session.id", exporter->session->id);
    put_text(exporter, "npuprof.session.name", exporter->session->name);
    put_labels(exporter);
    if (sqlite3_column_int(exporter->resource, 2))
        stream_put(begin_attribute(exporter, "npuprof.simulated", "boolValue"), "true}}");
    stream_put(exporter->out, "]},\"scopeSpans\":[{\"scope\":{\"name\":\"npuprof\","
                              "\"version\":\"" NPUPROF_VERSION "\"},\"spans\":[");
    return 0;
}

static int send_message(struct exporter *exporter, struct error *error)
{
    if (!exporter->out)
        return 0;
    stream_put(exporter->out, "]}]}]}\n");

    int r = stream_finish(exporter->out, error)
                ?: exporter->sink(exporter->context, exporter->text, exporter->size,
                                  exporter->spans, error);
    drop_message(exporter);
    return r;
}

/* The ids follow from the session, so a second export makes no new traces. None is zero. */
static uint64_t id_of(const struct exporter *exporter, const struct request *request, int part)
{
    return hash_mix(hash_mix(hash_mix(exporter->seed, request->id), part), request->id) ?: 1;
}

static uint64_t unix_ns(const struct exporter *exporter, int64_t time_ns)
{
    return time_ns < -exporter->session->origin_ns
               ? 0
               : (uint64_t)exporter->session->origin_ns + (uint64_t)time_ns;
}

/* Stage 0 is the request itself. Up to the inside of the name. */
static void begin_span(struct exporter *exporter, const struct request *request, int stage,
                       int64_t start_ns, int64_t end_ns)
{
    char head[256], parent[48] = "";

    if (stage)
        snprintf(parent, sizeof(parent), "\"parentSpanId\":\"%016" PRIx64 "\",",
                 id_of(exporter, request, 0));
    snprintf(head, sizeof(head),
             "%s{\"traceId\":\"%016" PRIx64 "%016" PRIx64 "\",\"spanId\":\"%016" PRIx64 "\",%s"
             "\"kind\":%d,\"startTimeUnixNano\":\"%" PRIu64 "\",\"endTimeUnixNano\":\"%" PRIu64
             "\",\"name\":\"",
             exporter->spans++ ? "," : "", id_of(exporter, request, -1),
             id_of(exporter, request, -2), id_of(exporter, request, stage), parent,
             stage ? KIND_INTERNAL : KIND_SERVER, unix_ns(exporter, start_ns),
             unix_ns(exporter, end_ns));
    stream_put(exporter->out, head);
}

static void put_usage(struct exporter *exporter, const struct request *request)
{
    const char *reason = row_text(exporter->row, COLUMN_REASON);

    put_count(exporter, "gen_ai.usage.input_tokens", request->input_tokens);
    put_count(exporter, "gen_ai.usage.cache_read.input_tokens", request->cached_tokens);
    if (request->outcome != OUTCOME_PARTIAL) /* of which only some were seen */
        put_count(exporter, "gen_ai.usage.output_tokens", request->output_tokens);
    if (!reason)
        return;
    stream_put(begin_attribute(exporter, "gen_ai.response.finish_reasons", "arrayValue"),
               "{\"values\":[{\"stringValue\":");
    stream_string(exporter->out, reason);
    stream_put(exporter->out, "}]}}}");
}

/* The conventions have no latencies for a server's span. The first three are vLLM's names. */
static void put_latencies(struct exporter *exporter, const struct request *request)
{
    put_seconds(exporter, "gen_ai.latency.time_in_queue", request_queue_ms(request));
    put_seconds(exporter, "gen_ai.latency.time_to_first_token", request_ttft_ms(request));
    put_seconds(exporter, "gen_ai.latency.e2e", request_e2e_ms(request));
    put_seconds(exporter, "npuprof.request.time_per_output_token", request_tpot_ms(request));
    put_seconds(exporter, "npuprof.request.remote_kv_time",
                elapsed_ms(0, row_time(exporter->row, COLUMN_REMOTE_KV)));
}

static void put_request(struct exporter *exporter, const struct request *request,
                        const struct life *life)
{
    const char *id = row_text(exporter->row, COLUMN_NAME) ?: "";
    const char *model = row_text(exporter->row, COLUMN_MODEL) ?: "";
    const char *operation = text_after(id, "chatcmpl-") ? "chat" : "text_completion";
    bool has_failed = request->outcome == OUTCOME_FAILED;

    begin_span(exporter, request, 0, life->start_ns, life->end_ns);
    stream_put(exporter->out, operation);
    stream_put(exporter->out, " ");
    stream_escaped(exporter->out, model);
    stream_put(exporter->out, has_failed ? "\",\"status\":{\"code\":2}," : "\",");
    begin_attributes(exporter);
    put_text(exporter, "gen_ai.operation.name", operation);
    put_text(exporter, "gen_ai.provider.name", row_text(exporter->resource, 1) ?: "unknown");
    put_text(exporter, "gen_ai.request.model", model);
    put_text(exporter, "gen_ai.response.id", row_text(exporter->row, COLUMN_CALLER_ID) ?: id);
    put_usage(exporter, request);
    put_latencies(exporter, request);
    put_text(exporter, "error.type", has_failed ? "_OTHER" : NULL);
    put_text(exporter, "npuprof.request.id", id);
    put_text(exporter, "npuprof.request.outcome", outcome_names[request->outcome]);
    put_count(exporter, "npuprof.request.preemptions", request->preemptions);
    stream_put(exporter->out, "]}");
}

static void put_trace(struct exporter *exporter, const struct request *request)
{
    struct life life = request_life(request, time_clamp(exporter->session->duration_ns));
    /* A span's id follows from its place here, and a second export must give the same. */
    const struct {
        const char *name;
        int64_t start_ns, end_ns;
    } stages[] = {
        { "queue", life.queue_ns, life.prefill_ns }, { "prefill", life.prefill_ns, life.decode_ns },
        { "decode", life.decode_ns, life.end_ns },   { "frontend", life.start_ns, life.pickup_ns },
        { "pickup", life.pickup_ns, life.queue_ns },
    };

    put_request(exporter, request, &life);
    for (int i = 0; i < (int)LENGTH(stages); i++) {
        if (stages[i].start_ns == stages[i].end_ns)
            continue;
        begin_span(exporter, request, i + 1, stages[i].start_ns, stages[i].end_ns);
        stream_put(exporter->out, stages[i].name);
        stream_put(exporter->out, "\"}");
    }
}

/* A message is about one instance on one node. */
static int change_resource(struct exporter *exporter, int64_t instance, int64_t node,
                           struct error *error)
{
    int r = send_message(exporter, error);

    sqlite3_reset(exporter->resource);
    sqlite3_bind_int64(exporter->resource, 1, exporter->instance = instance);
    sqlite3_bind_int64(exporter->resource, 2, exporter->node = node);
    return r ?: session_step(exporter->session, exporter->resource, error);
}

static int export_row(struct exporter *exporter, int64_t batch_size, struct error *error)
{
    struct request request = request_read(exporter->row);
    int64_t node = sqlite3_column_int64(exporter->row, COLUMN_NODE);
    int r = 0;

    if (!sqlite3_stmt_busy(exporter->resource) || request.instance_id != exporter->instance ||
        node != exporter->node)
        r = change_resource(exporter, request.instance_id, node, error);
    if (r >= 0 && !exporter->out)
        r = begin_message(exporter, error);
    if (r < 0)
        return r;
    put_trace(exporter, &request);
    return ++exporter->requests < batch_size ? 0 : send_message(exporter, error);
}

static int select_requests(struct exporter *exporter, const json_t *params, struct error *error)
{
    struct range range = { 0 };
    int64_t instance = 0;
    int r = filter_range(params, &range, error);

    r = r ?: session_prepare(exporter->session, &exporter->row, requests_sql, error);
    r = r ?: filter_instance(exporter->session, params, &instance, error);
    if (r < 0)
        return r;
    if (r > 0)
        sqlite3_bind_int64(exporter->row, 1, instance);
    sqlite3_bind_int64(exporter->row, 2, range.from_ns);
    sqlite3_bind_int64(exporter->row, 3, range.to_ns);
    return 0;
}

int otlp_export(struct session *session, const json_t *params, otlp_sink *sink, void *context,
                struct error *error)
{
    CLEANUP(exporter_clear) struct exporter exporter = { session, sink, context };
    int64_t batch_size = params_integer(params, "batch_size", BATCH_DEFAULT);
    int r = select_requests(&exporter, params, error);

    exporter.seed = hash_bytes(session->origin_ns, session->id, strlen(session->id));
    r = r ?: session_describe(session, &exporter.description, error);
    r = r ?: session_prepare(session, &exporter.resource, resource_sql, error);
    while (r >= 0 && (r = session_step(session, exporter.row, error)) > 0)
        r = export_row(&exporter, batch_size, error);
    return r ?: send_message(&exporter, error);
}

int otlp_to_file(void *context, const char *text, size_t size, UNUSED int64_t spans,
                 struct error *error)
{
    errno = EIO;
    if (fwrite(text, 1, size, context) != size || fflush(context) != 0)
        return error_set(error, -errno, "write_failed", "cannot write the output: %m");
    return 0;
}

int otlp_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    return otlp_export(session, params, otlp_to_file, out, error);
}
