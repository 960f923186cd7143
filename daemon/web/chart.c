#include "web/chart.h"

#include "analysis/describe.h"
#include "analysis/filter.h"
#include "base/json.h"

#define POINTS_USUAL 600
#define ROWS_USUAL 200
#define BINS 40
#define LOWEST_MS 0.001 /* a logarithmic axis has no zero */

const struct param chart_params[] = {
    FILTER_RANGE_PARAMS,
    { "points", PARAM_INTEGER, 1, 10000, .help = "cut each series into so many slices" },
    { "rows", PARAM_INTEGER, 1, 3000, .help = "list at most so many requests, and batches" },
    { 0 },
};

static const struct latency {
    const char *name;
    double (*ms)(const struct request *request);
} latencies[] = {
    { "ttft_ms", request_ttft_ms },
    { "tpot_ms", request_tpot_ms },
    { "queue_ms", request_queue_ms },
    { "e2e_ms", request_e2e_ms },
};

static double counted_ms(const struct latency *latency, const struct request *request)
{
    double ms = request_counts_for_latency(request) ? latency->ms(request) : NAN;

    return ms < LOWEST_MS ? LOWEST_MS : ms;
}

/* Of the whole session, as the summary counts. The bins are of equal width on a log axis. */
static json_t *describe_histogram(const struct workload *workload, const struct latency *latency)
{
    struct tally tally = { 0 };
    json_int_t counts[BINS] = { 0 };

    VECTOR_FOREACH (request, &workload->requests)
        tally_add(&tally, counted_ms(latency, request));
    if (tally.count == 0)
        return json_null();

    double low = tally.min, high = fmax(tally.max, 1.1 * low), width = log(high / low) / BINS;
    VECTOR_FOREACH (request, &workload->requests) {
        double ms = counted_ms(latency, request);

        if (!isnan(ms))
            counts[(int)fmin(log(ms / low) / width, BINS - 1)]++;
    }

    json_t *bins = json_array();
    for (int i = 0; i < BINS; i++)
        json_array_append_new(bins, json_integer(counts[i]));
    return json_pack("{s:o, s:o, s:o}", "low", describe_number(low), "high", describe_number(high),
                     "counts", bins);
}

static json_t *describe_histograms(const struct workload *workload)
{
    json_auto_t *histograms = json_object();

    for (size_t i = 0; i < LENGTH(latencies); i++)
        if (json_object_set_new(histograms, latencies[i].name,
                                describe_histogram(workload, &latencies[i])) < 0)
            return NULL;
    return TAKE(histograms);
}

int chart_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    struct range range;
    int r = filter_range(params, &range, error);

    if (r >= 0)
        r = workload_load(&workload, session, error);
    if (r < 0)
        return r;

    int64_t end_ns = clamp(workload->duration_ns, 1, TIME_MAX);
    int64_t from_ns = clamp(range.from_ns, 0, end_ns - 1);
    int64_t to_ns = clamp(range.to_ns, from_ns + 1, end_ns);
    json_auto_t *answer = json_pack("{s:f, s:f, s:o}", "from_s", seconds(from_ns), "to_s",
                                    seconds(to_ns), "histograms", describe_histograms(workload));
    struct chart chart = {
        .session = session,
        .workload = workload,
        .from_ns = from_ns,
        .to_ns = to_ns,
        .points = params_integer(params, "points", POINTS_USUAL),
        .rows = params_integer(params, "rows", ROWS_USUAL),
        .answer = answer,
    };

    r = answer ? 0 : error_no_memory(error);
    r = r ?: chart_add_series(&chart, error);
    r = r ?: chart_add_requests(&chart, error);
    r = r ?: chart_add_batches(&chart, error);
    if (r >= 0)
        *ret = TAKE(answer);
    return r;
}

int chart_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    json_auto_t *chart = NULL;
    int r = chart_build(session, params, &chart, error);

    if (r >= 0 && json_dumpf(chart, out, JSON_COMPACT | JSON_PRECISION) < 0)
        return error_set(error, -EIO, "write_failed", "cannot write the output: %m");
    return r;
}
