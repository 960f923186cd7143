/* `ais_bench --mode perf` leaves totals in NAME.json, latencies in NAME.csv, and the details. */
#include "analysis/reconcile/aisbench_details.h"
#include "analysis/reconcile/result.h"
#include "analysis/reconcile/result_path.h"
#include "base/json.h"
#include "base/parse/csv_reader.h"
#include "base/text.h"

#define WHOLE_RUN "total" /* the other stage is "stable": the time at full concurrency */

enum {
    COLUMN_METRIC,
    COLUMN_STAGE,
    COLUMN_MEAN,
    COLUMN_P50,
    COLUMN_P99
};

/* Which statistics there are is up to the user. */
static const struct csv_field columns[] = {
    [COLUMN_METRIC] = { "Performance Parameters", .is_required = true },
    [COLUMN_STAGE] = { "Stage" },
    [COLUMN_MEAN] = { "Average" },
    [COLUMN_P50] = { "Median|P50" },
    [COLUMN_P99] = { "P99" },
    { 0 },
};

static const char *const metric_names[TIMING_COUNT] = { "TTFT", "TPOT", "E2EL" };

struct summary {
    struct result_file *result;
    const json_t *totals;
    const char *stage;
    bool has_row[TIMING_COUNT];
};

/* Of a text such as "779.0 ms", as result_number() would give it. False if it is no such text. */
static bool parse_ms(const char *text, double *ret)
{
    char *end;

    *ret = strtod(text, &end);
    *ret = isnan(*ret) ? INFINITY : *ret;
    return end > text && text_equal(end + strspn(end, " "), "ms");
}

static const json_t *total(const struct summary *summary, const char *name)
{
    return json_object_get(json_object_get(summary->totals, name), summary->stage);
}

static double total_count(const struct summary *summary, const char *name)
{
    return result_count(summary->result, total(summary, name), name);
}

static double total_number(const struct summary *summary, const char *name)
{
    return result_number(summary->result, total(summary, name), name);
}

static void read_totals(const struct summary *summary, struct figures *figures)
{
    double duration_ms;

    figures->requests = total_count(summary, "Success Requests");
    figures->failed = total_number(summary, "Failed Requests");
    figures->input_tokens = total_number(summary, "Total Input Tokens");
    figures->output_tokens = total_count(summary, "Total Generated Tokens");
    if (!parse_ms(json_string_value(total(summary, "Benchmark Duration")) ?: "", &duration_ms))
        summary->result->bad_field = "Benchmark Duration";

    /* A stage's duration ends before its requests do. */
    figures->duration_s = text_equal(summary->stage, WHOLE_RUN) ? duration_ms / 1e3 : NAN;
}

static int read_cell(const struct csv_row *row, size_t column, double *ret, struct error *error)
{
    char text[64];

    *ret = NAN;
    if (strview_copy(row->fields[column], text, sizeof(text)) && !parse_ms(text, ret))
        return csv_refuse(row, columns, column, "a time such as 49.0 ms", error);
    return 0;
}

static int read_row(void *context, const struct csv_row *row, struct error *error)
{
    struct summary *summary = context;

    if (row->has_field[COLUMN_STAGE] && !strview_is(row->fields[COLUMN_STAGE], summary->stage))
        return 0;
    for (int i = 0; i < TIMING_COUNT; i++) {
        struct latency_figures *ms = &summary->result->test->figures.ms[i];

        if (!strview_is(row->fields[COLUMN_METRIC], metric_names[i]))
            continue;
        summary->has_row[i] = true;
        return read_cell(row, COLUMN_MEAN, &ms->mean, error)
                       ?: read_cell(row, COLUMN_P50, &ms->p50, error)
                       ?: read_cell(row, COLUMN_P99, &ms->p99, error);
    }
    return 0;
}

static int read_latencies(struct summary *summary, struct error *error)
{
    AUTO_FREE char *path = result_path_renamed(summary->result->path, ".json", ".csv");
    struct load_test *test = summary->result->test;
    struct latency_figures *ms = test->figures.ms;

    if (!path) {
        test->note = "AISBench's latencies are in the .csv and _details.jsonl files that it saves "
                     "beside this one. Without either, only counts are compared.";
        return 0;
    }

    int r = csv_read(NULL, path, columns, read_row, summary, error);
    if (r < 0 && r != -ENOMEM)
        error->code = "bad_result_file";
    if (r >= 0 && !summary->has_row[TIMING_E2E])
        return error_set(error, -EBADMSG, "bad_result_file",
                         "%s has no row E2EL for the stage of the summary beside it; give the "
                         "files as AISBench saved them",
                         path);
    /* Newer releases leave both rows out where other testers write 0: without a stream. */
    if (!summary->has_row[TIMING_TTFT] && !summary->has_row[TIMING_TPOT] && ms[TIMING_E2E].mean > 0)
        ms[TIMING_TTFT].mean = 0;
    return r;
}

/* 1 if the details beside the summary are there, and are of the same run; otherwise 0. */
static int read_details(const struct summary *summary, struct error *error)
{
    AUTO_FREE char *path = result_path_renamed(summary->result->path, ".json", "_details.jsonl");
    struct load_test *test = summary->result->test;
    bool is_stage = !text_equal(summary->stage, WHOLE_RUN);
    size_t failed;
    if (!path)
        return 0;

    int r = aisbench_details_read(test, path, &failed, &test->unread);
    if (r == -ENOMEM)
        return error_no_memory(error);
    if (r >= 0 && is_stage && (double)test->requests.count >= test->figures.requests) {
        test->note = "AISBench's summary is of its stable stage. These figures are of the whole "
                     "run, from its details.";
        test->figures = FIGURES_UNKNOWN;
        test->figures.requests = (double)test->requests.count;
        test->figures.failed = (double)failed;
    }
    if (r >= 0 && load_test_has_every_request(test))
        return 1;
    if (r >= 0)
        error_write(&test->unread, "bad_result_file",
                    "%s has %zu successful requests, and the summary counts %.0f", path,
                    test->requests.count, test->figures.requests);
    timed_requests_clear(&test->requests);
    return 0;
}

static bool is_detail(const json_t *run)
{
    return json_object_get(run, "time_points") != NULL;
}

static bool wrote(const json_t *run)
{
    return json_is_object(json_object_get(run, "Success Requests")) || is_detail(run);
}

static int read_run(struct result_file *result, const json_t *run, struct error *error)
{
    json_t *stages = json_object_get(run, "Success Requests");
    const char *first_stage = json_object_iter_key(json_object_iter(stages));
    struct summary summary = { result, run,
                               first_stage && !json_object_get(stages, WHOLE_RUN) ? first_stage
                                                                                  : WHOLE_RUN };

    if (is_detail(run))
        return error_set(error, -EBADMSG, "bad_result_file",
                         "%s is AISBench's list of requests; its summary, NAME.json for "
                         "NAME_details.jsonl, must be beside it",
                         result->path);
    result->test->tool = "AISBench";
    read_totals(&summary, &result->test->figures);

    int r = read_details(&summary, error);
    return r == 0 ? read_latencies(&summary, error) : r < 0 ? r : 0;
}

const struct tester tester_aisbench = { wrote, read_run };
