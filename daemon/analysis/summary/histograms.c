#include "analysis/summary/histograms.h"

#define BINS 32
#define LEAST_MS 0.001 /* a logarithmic scale has no zero */

static const struct latency {
    const char *name;
    double (*of)(const struct request *request);
} latencies[] = {
    { "ttft_ms", request_ttft_ms },
    { "tpot_ms", request_tpot_ms },
    { "e2e_ms", request_e2e_ms },
};

static double value_of(const struct latency *latency, const struct request *request)
{
    double ms = request_counts_for_latency(request) ? latency->of(request) : NAN;

    return ms < LEAST_MS ? LEAST_MS : ms;
}

static json_t *describe_histogram(const struct workload *workload, const struct latency *latency)
{
    double from = NAN, to = NAN;
    json_int_t bins[BINS] = { 0 };

    VECTOR_FOREACH (request, &workload->requests) {
        from = fmin(from, value_of(latency, request));
        to = fmax(to, value_of(latency, request));
    }
    if (!(from < to))
        return json_null();

    double bins_per_log = BINS / log(to / from);
    VECTOR_FOREACH (request, &workload->requests) {
        double ms = value_of(latency, request);

        if (!isnan(ms))
            bins[(int)fmin(log(ms / from) * bins_per_log, BINS - 1)]++;
    }

    json_t *counts = json_array();
    for (int i = 0; i < BINS; i++)
        json_array_append_new(counts, json_integer(bins[i]));
    return json_pack("{s:f, s:f, s:o}", "from", from, "to", to, "counts", counts);
}

json_t *histograms_describe(const struct workload *workload)
{
    json_auto_t *histograms = json_object();

    for (size_t i = 0; i < LENGTH(latencies); i++)
        if (json_object_set_new(histograms, latencies[i].name,
                                describe_histogram(workload, &latencies[i])) < 0)
            return NULL;
    return TAKE(histograms);
}
