/* npuprof reconcile. */
#include "analysis/reconcile/reconcile.h"

#include <math.h>

#include "base/text.h"
#include "cli/files/source.h"
#include "cli/options.h"
#include "cli/verbs.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"

#define WORST_SHOWN 5

struct line {
    const char *title, *path;
};

static json_t *subtract(const json_t *a, const json_t *b)
{
    if (json_is_integer(a) && json_is_integer(b))
        return json_integer(json_integer_value(a) - json_integer_value(b));
    return a && b ? json_real(json_number_value(a) - json_number_value(b)) : json_null();
}

static void print_figures(const json_t *result)
{
    static const struct line lines[] = {
        { "Requests", "requests" },
        { "Failed", "failed" },
        { "Input tokens", "input_tokens" },
        { "Output tokens", "output_tokens" },
        { "Duration s", "duration_s" },
        { "Requests/s", "requests_per_s" },
        { "Output tokens/s", "output_tokens_per_s" },
        { "TTFT ms  mean", "ttft_ms/mean" },
        { "         p50", "ttft_ms/p50" },
        { "         p99", "ttft_ms/p99" },
        { "TPOT ms  mean", "tpot_ms/mean" },
        { "         p50", "tpot_ms/p50" },
        { "         p99", "tpot_ms/p99" },
        { "E2E ms   mean", "e2e_ms/mean" },
        { "         p50", "e2e_ms/p50" },
        { "         p99", "e2e_ms/p99" },
    };
    static const struct column columns[] = {
        { "", "title" }, { "CLIENT", "client" }, { "SERVER", "server" }, { "DIFFERENCE", "gap" },
        { 0 },
    };
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < LENGTH(lines); i++) {
        json_t *client = json_at(json_at(result, "client"), lines[i].path);
        json_t *server = json_at(json_at(result, "server"), lines[i].path);

        json_array_append_new(rows,
                              json_pack("{s:s, s:O?, s:O?, s:o}", "title", lines[i].title, "client",
                                        client, "server", server, "gap", subtract(client, server)));
    }
    putchar('\n');
    table_print(columns, rows);
}

/* A number, or the range that an estimate lies in. */
static json_t *part_value(const json_t *part)
{
    if (!json_is_object(part))
        return json_incref((json_t *)part);
    if (json_at(part, "mean") || !json_at(part, "at_most"))
        return json_incref(json_at(part, "mean"));
    return json_sprintf("%s to %s", CELL(part, "at_least", NULL), CELL(part, "at_most", NULL));
}

static void print_breakdown(const json_t *breakdown)
{
    static const struct {
        const char *title, *path;
        enum {
            ALWAYS,
            IF_KNOWN,
            WITH_TTFT,
            WITHOUT_TTFT
        } when;
    } lines[] = {
        { "Before the engine: client, network, HTTP", "before_engine_ms" },
        { "In the engine: front end", "frontend_ms", IF_KNOWN },
        { "In the engine: pickup", "pickup_ms", IF_KNOWN },
        { "In the engine: queue", "queue_ms" },
        { "In the engine: prefill", "prefill_ms" },
        { "After the engine: first token to the client", "after_engine_ms", WITH_TTFT },
        { "= TTFT", "client_ttft_ms", WITH_TTFT },
        { "In the engine: decode", "decode_ms" },
        { "After the engine: further lag of the stream", "stream_lag_ms", WITH_TTFT },
        { "After the engine: the reply to the client", "after_engine_ms", WITHOUT_TTFT },
        { "= End to end", "client_e2e_ms" },
    };
    static const struct column columns[] = {
        { "WHERE THE CLIENT'S TIME WENT", "title" },
        { "MEAN ms", "ms" },
        { 0 },
    };
    unsigned skipped = json_at(breakdown, "client_ttft_ms") ? WITHOUT_TTFT : WITH_TTFT;
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < LENGTH(lines); i++)
        if (lines[i].when != skipped &&
            (lines[i].when != IF_KNOWN || json_at(breakdown, lines[i].path)))
            json_array_append_new(rows, json_pack("{s:s, s:o?}", "title", lines[i].title, "ms",
                                                  part_value(json_at(breakdown, lines[i].path))));
    putchar('\n');
    table_print(columns, rows);
    if (json_at(breakdown, "before_engine_ms/at_most") &&
        !json_at(breakdown, "before_engine_ms/mean"))
        say(stdout, "The two ranges add up to %s ms; the file has no times on the server's clock.",
            CELL(breakdown, "outside_engine_ms", NULL));
}

static double outside_ms(const json_t *request)
{
    return fabs(json_number_value(json_at(request, "outside_engine_ms")));
}

static void print_worst(const json_t *requests, bool is_streamed)
{
    const struct column columns[] = {
        { is_streamed ? "LARGEST GAPS IN TTFT ms" : "LARGEST GAPS IN E2E ms", "id" },
        { "CLIENT", is_streamed ? "client/ttft_ms" : "client/e2e_ms" },
        { "SERVER", is_streamed ? "server/ttft_ms" : "server/e2e_ms" },
        { "DIFFERENCE", "outside_engine_ms" },
        { 0 },
    };
    json_auto_t *worst = json_array();
    json_t *request;
    size_t i;

    json_array_foreach (requests, i, request) {
        size_t place = json_array_size(worst);

        while (place > 0 && outside_ms(json_array_get(worst, place - 1)) < outside_ms(request))
            place--;
        json_array_insert(worst, place, request);
        json_array_remove(worst, WORST_SHOWN);
    }
    putchar('\n');
    table_print(columns, worst);
}

static void print_result(const json_t *result)
{
    const char *method = CELL(result, "matched_by", NULL);

    say(stdout, "Session  %s", CELL(result, "session", NULL));
    say(stdout, "Client   %s", CELL(result, "tool", NULL));
    say(stdout, "Counts   %s; %s",
        json_is_true(json_at(result, "counts_agree")) ? "agree" : "DIFFER",
        text_equal(method, "id")      ? "requests are matched by id"
        : text_equal(method, "order") ? "the test is found by order of arrival"
                                      : "every finished request of the session is counted");
    print_figures(result);
    if (json_at(result, "breakdown"))
        print_breakdown(json_at(result, "breakdown"));
    if (json_array_size(json_at(result, "requests")) > 0)
        print_worst(json_at(result, "requests"), json_is_true(json_at(result, "streamed")));
    if (json_array_size(json_at(result, "notes")) > 0)
        putchar('\n');
    terminal_list("- ", json_at(result, "notes"));
}

static int run(const struct invocation *call, struct error *error)
{
    json_auto_t *params = options_of(call, reconcile_params), *result = NULL;
    AUTO(session) session = NULL;
    int r = source_open(&session, call->operands[0], error);

    terminal_progress("Reading %s", call->operands[1]);
    if (r >= 0)
        r = reconcile_build(session, call->operands[1], params, &result, error);
    if (r < 0)
        return r;
    (call->wants_json ? terminal_json : print_result)(result);
    return json_is_true(json_at(result, "counts_agree")) ? EXIT_SUCCESS : EXIT_INCONCLUSIVE;
}

const struct verb verb_reconcile = {
    .name = "reconcile",
    .operands = "SESSION FILE",
    .summary = "Put a load tester's result beside the server's view",
    .details =
        "FILE is from 'vllm bench serve --save-result', SGLang's bench_serving, evalscope "
        "(benchmark_summary.json or its folder), guidellm (benchmarks.json) or AISBench (its "
        "folder performances, or a file in it). The exit status is 3 if the client's requests and "
        "output tokens are not all found.",
    .min_operands = 2,
    .max_operands = 2,
    .options = { reconcile_params },
    .run = run,
};
