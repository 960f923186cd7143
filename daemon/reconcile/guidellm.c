/* One of the benchmarks in guidellm's benchmarks.json. */
#include "reconcile/result.h"

/* Its own time_per_output_token_ms includes the first token. */
static const struct {
    const char *name;
    double to_ms;
} latencies[TIMING_COUNT] = {
    [TIMING_TTFT] = { "time_to_first_token_ms", 1 },
    [TIMING_TPOT] = { "inter_token_latency_ms", 1 },
    [TIMING_E2E] = { "request_latency", 1e3 },
};

static const json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static int read_request(struct result_file *result, const json_t *run, const json_t *row,
                        struct error *error)
{
    struct timed_request request = {
        .start_s = result_field(result, member(row, "info", "timings"), "request_start"),
        .input_tokens = result_field(result, row, "prompt_tokens"),
        .output_tokens = result_field(result, row, "output_tokens"),
    };

    for (int i = 0; i < TIMING_COUNT; i++)
        request.ms[i] = latencies[i].to_ms * result_field(result, row, latencies[i].name);

    /* The list has those of the warm-up and the cool-down, which the totals leave out. */
    if (timed_request_end_s(&request) + 1e-6 < result_field(result, run, "start_time") ||
        request.start_s > result_field(result, run, "end_time"))
        return 0;
    return timed_requests_add(&result->test->requests, request,
                              json_string_value(json_object_get(row, "response_id")), error);
}

static void read_totals(struct result_file *result, const json_t *metrics)
{
    struct figures *figures = &result->test->figures;

    figures->input_tokens =
        result_field(result, member(metrics, "prompt_token_count", "successful"), "total_sum");
    figures->output_tokens =
        result_field(result, member(metrics, "output_token_count", "successful"), "total_sum");
    for (int i = 0; i < TIMING_COUNT; i++) {
        const json_t *spread = member(metrics, latencies[i].name, "successful");
        double to_ms = result_field(result, spread, "count") == 0 ? NAN : latencies[i].to_ms;

        figures->ms[i] = (struct latency_figures){
            to_ms * result_field(result, spread, "mean"),
            to_ms * result_field(result, spread, "median"),
            to_ms * result_field(result, json_object_get(spread, "percentiles"), "p99"),
        };
    }
}

static bool wrote(const json_t *run)
{
    return member(run, "metrics", "request_totals") != NULL;
}

static int read_run(struct result_file *result, const json_t *run, struct error *error)
{
    const json_t *totals = member(run, "metrics", "request_totals");
    const json_t *rows = member(run, "requests", "successful");
    struct load_test *test = result->test;
    int r = 0;

    test->tool = "guidellm";
    test->figures.requests = result_count(result, totals, "successful");
    test->figures.failed =
        result_field(result, totals, "errored") + result_field(result, totals, "incomplete");
    test->figures.duration_s = result_field(result, run, "duration");
    for (size_t i = 0; r >= 0 && i < json_array_size(rows); i++)
        r = read_request(result, run, json_array_get(rows, i), error);

    if (load_test_has_every_request(test)) {
        test->note = "The client's figures are worked out from its requests by npuprof's "
                     "definitions. TPOT is what guidellm calls inter-token latency.";
    } else {
        test->note = "TPOT is what guidellm calls inter-token latency. It weights that by tokens, "
                     "and does not interpolate percentiles.";
        read_totals(result, json_object_get(run, "metrics"));
    }
    return r;
}

const struct tester tester_guidellm = { wrote, read_run };
