/* One of the benchmarks in guidellm's benchmarks.json. */
#include "analysis/reconcile/result.h"
#include "base/json.h"

/* Its own time_per_output_token_ms includes the first token. */
static const struct {
    const char *name;
    double to_ms;
} latencies[TIMING_COUNT] = {
    [TIMING_TTFT] = { "time_to_first_token_ms", 1 },
    [TIMING_TPOT] = { "inter_token_latency_ms", 1 },
    [TIMING_E2E] = { "request_latency", 1e3 },
};

/* A request is kept as an array of these, and then its latencies. */
enum {
    ROW_ID,
    ROW_START,
    ROW_INPUT,
    ROW_OUTPUT,
    ROW_LATENCIES
};

static const json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

/* Until 0.3, a request had no `info` and no id of the server's. */
static json_t *shrink_request(const json_t *row)
{
    return json_pack("[O?, O?, O?, O?, O?, O?, O?]", json_at(row, "response_id"),
                     json_at(row, "info/timings/request_start") ?: json_at(row, "start_time"),
                     json_at(row, "prompt_tokens"), json_at(row, "output_tokens"),
                     json_at(row, latencies[TIMING_TTFT].name),
                     json_at(row, latencies[TIMING_TPOT].name),
                     json_at(row, latencies[TIMING_E2E].name));
}

static const struct result_list lists[] = { { "requests/successful/#", shrink_request }, { 0 } };

/* The list has those of the warm-up and the cool-down, which the totals leave out. */
static bool is_outside_window(struct result_file *result, const json_t *run,
                              const struct timed_request *request)
{
    if (!isfinite(request->start_s) || request->start_s <= 0)
        return false;
    return request->start_s > result_field(result, run, "end_time") ||
           (request->ms[TIMING_E2E] > 0 &&
            timed_request_end_s(request) + 1e-6 < result_field(result, run, "start_time"));
}

static int read_request(struct result_file *result, const json_t *run, size_t number,
                        const json_t *row, struct error *error)
{
    struct timed_request request = {
        .number = number,
        .start_s = result_number(result, json_array_get(row, ROW_START), "request_start"),
        .input_tokens = result_number(result, json_array_get(row, ROW_INPUT), "prompt_tokens"),
        .output_tokens = result_number(result, json_array_get(row, ROW_OUTPUT), "output_tokens"),
    };

    for (int i = 0; i < TIMING_COUNT; i++)
        request.ms[i] =
            latencies[i].to_ms *
            result_number(result, json_array_get(row, ROW_LATENCIES + i), latencies[i].name);
    if (is_outside_window(result, run, &request))
        return 0;
    return timed_requests_add(&result->test->requests, request,
                              json_string_value(json_array_get(row, ROW_ID)), error);
}

/* Its `duration` is the window that was planned, which the counted requests overrun or leave. */
static double read_duration_s(struct result_file *result, const json_t *metrics)
{
    double rate =
        result_field(result, member(metrics, "output_tokens_per_second", "successful"), "mean");

    return rate > 0 && isfinite(rate) ? result->test->figures.output_tokens / rate : NAN;
}

/* It sums weighted floats, and writes such totals as 1905.9999999999998. */
static double read_token_total(struct result_file *result, const json_t *metrics, const char *name)
{
    return round(result_field(result, member(metrics, name, "successful"), "total_sum"));
}

static void read_totals(struct result_file *result, const json_t *metrics)
{
    struct figures *figures = &result->test->figures;

    figures->input_tokens = read_token_total(result, metrics, "prompt_token_count");
    figures->output_tokens = read_token_total(result, metrics, "output_token_count");
    figures->duration_s = read_duration_s(result, metrics);
    for (int i = 0; i < TIMING_COUNT; i++) {
        const json_t *spread = member(metrics, latencies[i].name, "successful");
        double to_ms = latencies[i].to_ms;

        figures->ms[i] = (struct latency_figures){
            to_ms * result_field(result, spread, "mean"),
            to_ms * result_field(result, spread, "median"),
            to_ms * result_field(result, json_object_get(spread, "percentiles"), "p99"),
        };
    }
}

static const json_t *request_totals(const json_t *run)
{
    return json_at(run, "metrics/request_totals") ?: json_at(run, "request_totals");
}

static bool wrote(const json_t *run)
{
    return request_totals(run) != NULL;
}

static int read_run(struct result_file *result, const json_t *run, struct error *error)
{
    const json_t *totals = request_totals(run);
    const json_t *rows = member(run, "requests", "successful");
    struct load_test *test = result->test;
    int r = 0;

    test->tool = "guidellm";
    test->figures.requests = result_count_field(result, totals, "successful");
    test->figures.failed =
        result_field(result, totals, "errored") + result_field(result, totals, "incomplete");
    for (size_t i = 0; r >= 0 && i < json_array_size(rows); i++)
        r = read_request(result, run, i, json_array_get(rows, i), error);

    if (load_test_has_every_request(test)) {
        test->note = "The client's figures are worked out from its requests by npuprof's "
                     "definitions. TPOT is what guidellm calls inter-token latency.";
    } else {
        test->note = "TPOT is what guidellm calls inter-token latency. It weights that by tokens, "
                     "and does not interpolate percentiles. The file lists only some requests, so "
                     "the duration is its output tokens over its own rate.";
        read_totals(result, json_object_get(run, "metrics"));
    }
    return r;
}

const struct tester tester_guidellm = { wrote, read_run, lists };
