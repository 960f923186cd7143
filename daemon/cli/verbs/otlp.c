/* npuprof otlp. */
#include "output/otlp.h"

#include "base/json.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/files/staging.h"
#include "cli/remote/collector.h"
#include "cli/verbs.h"
#include "cli/views/terminal.h"

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "Write this file, and send nothing" },
    { "force", PARAM_BOOLEAN, .help = "Replace that file if it exists" },
    { 0 },
};

struct counting_sink {
    otlp_sink *sink;
    void *context;
    int64_t spans, messages;
};

static int deliver(void *context, const char *text, size_t size, int64_t spans, struct error *error)
{
    struct counting_sink *counted = context;
    int r = counted->sink(counted->context, text, size, spans, error);

    if (r < 0)
        return r;
    counted->spans += spans;
    counted->messages++;
    terminal_progress("%jd spans", (intmax_t)counted->spans);
    return 0;
}

static void print_result(const struct invocation *call, const struct counting_sink *counted,
                         const char *place, int64_t rejected)
{
    json_auto_t *result =
        json_pack("{s:o, s:I, s:I, s:I}", "destination", json_text_or_null(place), "messages",
                  (json_int_t)counted->messages, "spans", (json_int_t)counted->spans,
                  "rejected_spans", (json_int_t)rejected);

    if (call->wants_json)
        terminal_json(result);
    else
        say(stdout, "%jd spans went to %s%s", (intmax_t)(counted->spans - rejected), place,
            counted->spans ? "" : ": there is no such request in the session");
}

static int write_file(const struct invocation *call, const char *path, struct error *error)
{
    AUTO(session) session = NULL;
    AUTO(staging) staging = NULL;
    FILE *out = NULL;
    int r = staging_check_output(call, path, error);

    r = r ?: source_open(&session, call->operands[0] ?: "latest", error);
    r = r ?: staging_new_beside(&staging, path, error);
    r = r ?: staging_begin(staging, path_name(path), &out, error);
    if (r < 0)
        return r;

    struct counting_sink counted = { otlp_to_file, out };
    r = otlp_export(session, call->options, deliver, &counted, error);
    r = staging_end(staging, r, error) ?: staging_commit(staging, error);
    if (r >= 0)
        print_result(call, &counted, path, 0);
    return r;
}

static int send_to_collector(const struct invocation *call, struct error *error)
{
    AUTO(collector) collector = NULL;
    AUTO(session) session = NULL;
    int r = collector_new(&collector, call->options, error);

    r = r ?: source_open(&session, call->operands[0] ?: "latest", error);

    struct counting_sink counted = { collector_send, collector };
    r = r ?: otlp_export(session, call->options, deliver, &counted, error);
    if (r < 0 && counted.spans)
        say(stderr, "warning: only the first %jd spans were sent", (intmax_t)counted.spans);
    if (r < 0)
        return r;

    int64_t rejected = collector_rejected(collector);
    print_result(call, &counted, collector_name(collector), rejected);
    if (rejected)
        say(stderr, "error: the collector rejected %jd of %jd spans: %s", (intmax_t)rejected,
            (intmax_t)counted.spans, collector_remark(collector) ?: "it gave no reason");
    else if (collector_remark(collector))
        say(stderr, "warning: the collector says: %s", collector_remark(collector));
    return rejected ? EXIT_FAILURE : 0;
}

static int run(const struct invocation *call, struct error *error)
{
    const char *path = params_text(call->options, "output_path", NULL);

    if (path && params_text(call->options, "endpoint", NULL))
        return error_usage(error, "give either -o or --endpoint");
    return path ? write_file(call, path, error) : send_to_collector(call, error);
}

const struct verb verb_otlp = {
    .name = "otlp",
    .operands = "[SESSION]",
    .summary = "Export requests as OpenTelemetry traces, to a file or a collector",
    .details =
        "SESSION is an id, a name, 'latest' (the default), or the path of a session file. Without "
        "--endpoint and --header, OTEL_EXPORTER_OTLP_ENDPOINT and "
        "OTEL_EXPORTER_OTLP_HEADERS are read.",
    .max_operands = 1,
    .options = { options, collector_params, otlp_params },
    .run = run,
};
