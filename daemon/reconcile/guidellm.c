/* One of the benchmarks in guidellm's benchmarks.json. */
#include "reconcile/reader.h"

/* Its own time_per_output_token_ms includes the first token. */
static const struct {
    const char *name;
    double to_ms;
} latencies[LATENCY_COUNT] = {
    [LATENCY_TTFT] = { "time_to_first_token_ms", 1 },
    [LATENCY_TPOT] = { "inter_token_latency_ms", 1 },
    [LATENCY_E2E] = { "request_latency", 1e3 },
};

static const json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static int read_request(struct reader *reader, const json_t *run, const json_t *row,
                        struct error *error)
{
    struct timed_request request = {
        .start_s = reader_field(reader, member(row, "info", "timings"), "request_start"),
        .input_tokens = reader_field(reader, row, "prompt_tokens"),
        .output_tokens = reader_field(reader, row, "output_tokens"),
    };

    for (int i = 0; i < LATENCY_COUNT; i++)
        request.ms[i] = latencies[i].to_ms * reader_field(reader, row, latencies[i].name);

    /* The list has those of the warm-up and the cool-down, which the totals leave out. */
    if (timed_request_end_s(&request) + 1e-6 < reader_field(reader, run, "start_time") ||
        request.start_s > reader_field(reader, run, "end_time"))
        return 0;
    return timed_requests_add(&reader->test->requests, request,
                              json_string_value(json_object_get(row, "response_id")), error);
}

static void read_totals(struct reader *reader, const json_t *metrics)
{
    struct figures *figures = &reader->test->figures;

    figures->input_tokens =
        reader_field(reader, member(metrics, "prompt_token_count", "successful"), "total_sum");
    figures->output_tokens =
        reader_field(reader, member(metrics, "output_token_count", "successful"), "total_sum");
    for (int i = 0; i < LATENCY_COUNT; i++) {
        const json_t *spread = member(metrics, latencies[i].name, "successful");
        double to_ms = reader_field(reader, spread, "count") == 0 ? NAN : latencies[i].to_ms;

        figures->ms[i] = (struct latency_figures){
            to_ms * reader_field(reader, spread, "mean"),
            to_ms * reader_field(reader, spread, "median"),
            to_ms * reader_field(reader, json_object_get(spread, "percentiles"), "p99"),
        };
    }
}

static bool wrote(const json_t *run)
{
    return member(run, "metrics", "request_totals") != NULL;
}

static int read_run(struct reader *reader, const json_t *run, struct error *error)
{
    const json_t *totals = member(run, "metrics", "request_totals");
    const json_t *rows = member(run, "requests", "successful");
    struct load_test *test = reader->test;
    int r = 0;

    test->tool = "guidellm";
    test->figures.requests = reader_count(reader, totals, "successful");
    test->figures.failed =
        reader_field(reader, totals, "errored") + reader_field(reader, totals, "incomplete");
    test->figures.duration_s = reader_field(reader, run, "duration");
    for (size_t i = 0; r >= 0 && i < json_array_size(rows); i++)
        r = read_request(reader, run, json_array_get(rows, i), error);

    if (load_test_has_every_request(test)) {
        test->note = "The client's figures are worked out from its requests by npuprof's "
                     "definitions. TPOT is what guidellm calls inter-token latency.";
    } else {
        test->note = "TPOT is what guidellm calls inter-token latency. It weights that by tokens, "
                     "and does not interpolate percentiles.";
        read_totals(reader, json_object_get(run, "metrics"));
    }
    return r;
}

const struct tester tester_guidellm = { wrote, read_run };
