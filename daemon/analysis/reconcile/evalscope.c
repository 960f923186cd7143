/* `evalscope perf` leaves a summary, percentiles, and a database of its requests, side by side. */
#include "analysis/reconcile/python_json.h"
#include "analysis/reconcile/result.h"
#include "analysis/reconcile/result_path.h"
#include "base/text.h"
#include "session/foreign.h"
#include "session/rows.h"

#define AVERAGE_ROUNDING 0.00005

/* It has renamed every field, and changed units too. */
static const struct generation {
    const char *requests, *failed, *duration, *input_tokens, *output_tokens;
    struct {
        const char *mean, *percentile;
        double to_ms;
    } latencies[TIMING_COUNT];
} generations[] = {
    { "Success Requests",
      "Failed Requests",
      "Test Duration (s)",
      "Avg Input Tokens",
      "Avg Output Tokens",
      { { "Avg TTFT (ms)", "TTFT (ms)", 1 },
        { "Avg TPOT (ms)", "TPOT (ms)", 1 },
        { "Avg Latency (s)", "Latency (s)", 1e3 } } },
    { "Succeed requests",
      "Failed requests",
      "Time taken for tests (s)",
      "Average input tokens per request",
      "Average output tokens per request",
      { { "Average time to first token (s)", "TTFT (s)", 1e3 },
        { "Average time per output token (s)", "TPOT (s)", 1e3 },
        { "Average latency (s)", "Latency (s)", 1e3 } } },
};

static int read_request(struct load_test *test, sqlite3_stmt *row, struct error *error)
{
    struct timed_request request = {
        .number = (size_t)(test->figures.requests + test->figures.failed),
        .start_s = row_real(row, 1),
        .input_tokens = row_real(row, 2),
        .output_tokens = row_real(row, 3),
        .ms = { 1e3 * row_real(row, 4), NAN, 1e3 * row_real(row, 5) },
    };

    if (!sqlite3_column_int(row, 0)) {
        test->figures.failed++;
        return 0;
    }
    test->figures.requests++;
    return timed_requests_add(&test->requests, request, NULL, error);
}

int evalscope_read_database(struct result_file *result, const char *path, struct error *error)
{
    AUTO_DATABASE db = NULL;
    AUTO_STATEMENT row = NULL;
    struct load_test *test = result->test;
    int r = 0;

    test->tool = "evalscope";
    test->note = "The client's figures are worked out from benchmark_data.db by npuprof's "
                 "definitions; evalscope's own percentiles are not interpolated.";
    test->figures.requests = test->figures.failed = 0;
    if (foreign_open(&db, path) == SQLITE_OK)
        sqlite3_prepare_v2(db,
                           "SELECT success, start_time, prompt_tokens, completion_tokens,"
                           " first_chunk_latency, latency FROM result",
                           -1, &row, NULL);
    while (r >= 0 && row && sqlite3_step(row) == SQLITE_ROW)
        r = read_request(test, row, error);
    if (r >= 0 && sqlite3_errcode(db) == SQLITE_NOMEM)
        return error_no_memory(error);
    if (r >= 0 && sqlite3_errcode(db) != SQLITE_DONE)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "cannot read %s as evalscope's benchmark_data.db: %s", path,
                         sqlite3_errmsg(db));
    return r;
}

static double mean_e2e_ms(const timed_requests *requests)
{
    double mean = 0;

    VECTOR_FOREACH (request, requests)
        mean += request->ms[TIMING_E2E] / (double)requests->count;
    return mean;
}

/* 1 if the database beside the summary is there, and is of the same run; otherwise 0. */
static int read_sibling_database(struct result_file *result, double requests, double e2e_ms,
                                 struct error *error)
{
    AUTO_FREE char *path = result_path_sibling(result->path, "benchmark_data.db");
    struct load_test *test = result->test;
    if (!path)
        return 0;

    int r = evalscope_read_database(result, path, &test->unread);
    if (r == -ENOMEM)
        return error_no_memory(error);
    if (r >= 0 && test->figures.requests == requests &&
        !(fabs(mean_e2e_ms(&test->requests) - e2e_ms) >= 1))
        return 1;
    if (r >= 0)
        error_write(&test->unread, "bad_result_file", "%s is of another run", path);
    timed_requests_clear(&test->requests);
    test->figures = FIGURES_UNKNOWN;
    return 0;
}

static double percentile(struct result_file *result, const json_t *rows, const char *label,
                         const char *name)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);

        if (text_equal(json_string_value(json_object_get(row, "Percentiles")) ?: "", label))
            return result_field(result, row, name);
    }
    return NAN;
}

static int keep_rows(void *context, const char *path, json_t **item, UNUSED struct error *error)
{
    json_t **rows = context;

    if (text_equal(path, "") && !*rows)
        *rows = TAKE(*item);
    return 0;
}

static int read_latencies(struct result_file *result, const json_t *run,
                          const struct generation *names, struct error *error)
{
    AUTO_FREE char *path = result_path_sibling(result->path, "benchmark_percentile.json");
    json_auto_t *rows = NULL;
    int r = path ? python_json_read(path, keep_rows, &rows, error) : 0;

    for (int i = 0; i < TIMING_COUNT; i++) {
        __auto_type latency = &names->latencies[i];

        result->test->figures.ms[i] = (struct latency_figures){
            latency->to_ms * result_field(result, run, latency->mean),
            latency->to_ms * percentile(result, rows, "50%", latency->percentile),
            latency->to_ms * percentile(result, rows, "99%", latency->percentile),
        };
    }
    return r;
}

static const struct generation *generation_of(const json_t *run)
{
    for (size_t i = 0; i < LENGTH(generations); i++)
        if (json_object_get(run, generations[i].requests))
            return &generations[i];
    return NULL;
}

static bool wrote(const json_t *run)
{
    return generation_of(run) != NULL;
}

static int read_run(struct result_file *result, const json_t *run, struct error *error)
{
    const struct generation *names = generation_of(run);
    struct load_test *test = result->test;
    double requests = result_count_field(result, run, names->requests);
    double e2e_ms = 1e3 * result_field(result, run, names->latencies[TIMING_E2E].mean);

    int r = read_sibling_database(result, requests, e2e_ms, error);
    if (r != 0)
        return r < 0 ? r : 0;

    test->tool = "evalscope";
    test->note = "evalscope does not interpolate percentiles. With the run's benchmark_data.db "
                 "beside the summary, both sides would use the same definitions.";
    test->token_slack = floor(requests * AVERAGE_ROUNDING + 0.5);
    test->figures.requests = requests;
    test->figures.failed = result_field(result, run, names->failed);
    test->figures.duration_s = result_field(result, run, names->duration);
    test->figures.input_tokens = round(requests * result_field(result, run, names->input_tokens));
    test->figures.output_tokens = round(requests * result_field(result, run, names->output_tokens));
    return read_latencies(result, run, names, error);
}

const struct tester tester_evalscope = { wrote, read_run };
