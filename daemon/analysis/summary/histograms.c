#include "analysis/summary/histograms.h"

#include "analysis/statistics.h"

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

struct histogram {
    struct tally range;
    double bins_per_log;
    json_int_t bins[BINS];
};

static void histogram_add(struct histogram *histogram, double ms)
{
    double bin = log(ms / histogram->range.min) * histogram->bins_per_log;

    if (bin >= 0)
        histogram->bins[(int)fmin(bin, BINS - 1)]++;
}

static json_t *describe_histogram(const struct histogram *histogram)
{
    if (!(histogram->range.min < histogram->range.max))
        return json_null();

    json_t *counts = json_array();
    for (int i = 0; i < BINS; i++)
        json_array_append_new(counts, json_integer(histogram->bins[i]));
    return json_pack("{s:f, s:f, s:o}", "from", histogram->range.min, "to", histogram->range.max,
                     "counts", counts);
}

json_t *histograms_describe(const struct workload *workload)
{
    struct histogram all[LENGTH(latencies)] = { 0 };
    json_auto_t *histograms = json_object();

    SPOOL_FOREACH (request, &workload->requests)
        for (size_t i = 0; i < LENGTH(all); i++)
            tally_add(&all[i].range, value_of(&latencies[i], request));
    for (size_t i = 0; i < LENGTH(all); i++)
        all[i].bins_per_log = ratio(BINS, log(ratio(all[i].range.max, all[i].range.min)));
    SPOOL_FOREACH (request, &workload->requests)
        for (size_t i = 0; i < LENGTH(all); i++)
            histogram_add(&all[i], value_of(&latencies[i], request));
    for (size_t i = 0; i < LENGTH(all); i++)
        if (json_object_set_new(histograms, latencies[i].name, describe_histogram(&all[i])) < 0)
            return NULL;
    return TAKE(histograms);
}
