#include "collect/watch/traffic.h"

#include <math.h>
#include <sys/param.h>

#include "base/auto.h"
#include "base/json.h"
#include "proto/clock.h"

void traffic_advance(struct traffic *traffic, struct model_totals *totals, int64_t now_ns)
{
    int64_t second = now_ns / NS_PER_S;

    traffic->totals = totals;
    traffic->latest = &traffic->seconds[second % (TRAFFIC_PERIOD_S + 1)];
    if (traffic->latest->second != second)
        *traffic->latest = (struct traffic_second){ second, .waiting = NAN, .kv_usage = NAN };
}

void traffic_add_latency(struct traffic *traffic, enum latency latency, int64_t ns)
{
    histogram_add(&traffic->totals->latencies[latency], ns);
    if (latency == LATENCY_TTFT || latency == LATENCY_ITL)
        histogram_add(latency == LATENCY_TTFT ? &traffic->latest->ttft : &traffic->latest->itl, ns);
}

void traffic_add_batch(struct traffic *traffic, const struct record_batch *batch)
{
    struct traffic_second *latest = traffic->latest;
    struct model_totals *totals = traffic->totals;
    double waiting = batch->waiting != RECORD_UNKNOWN ? batch->waiting : (double)NAN;
    double kv_usage = batch->kv_usage >= 0 && batch->kv_usage <= 1 ? batch->kv_usage : NAN;

    traffic_count(traffic, SERVED_STEPS, 1);
    traffic_count(traffic, SERVED_STEP_REQUESTS, batch->header.argument);
    latest->waiting = fmax(latest->waiting, waiting);
    latest->kv_usage = fmax(latest->kv_usage, kv_usage);
    totals->peak_waiting = fmax(totals->peak_waiting, waiting);
    totals->peak_kv_usage = fmax(totals->peak_kv_usage, kv_usage);
}

void traffic_add_pace(struct traffic *traffic, const struct step_pace *pace)
{
    struct pace_tally tally = { 0 };

    pace_tally_add(&tally, pace);
    traffic_count(traffic, SERVED_TIMED_STEPS, tally.steps);
    traffic_count(traffic, SERVED_HOST_STEPS, tally.host_steps);
    traffic_count(traffic, SERVED_GAP_NS, tally.gap_ns);
    traffic_count(traffic, SERVED_DEVICE_NS, tally.device_ns);
}

static void merge(struct traffic_second *sum, const struct traffic_second *part)
{
    for (int i = 0; i < SERVED_COUNT; i++)
        count_add(&sum->counts[i], part->counts[i]);
    sum->waiting = fmax(sum->waiting, part->waiting);
    sum->kv_usage = fmax(sum->kv_usage, part->kv_usage);
    histogram_merge(&sum->ttft, &part->ttft);
    histogram_merge(&sum->itl, &part->itl);
}

static json_t *describe_ratio(int64_t count, double per)
{
    return json_number_or_null((double)MAX(count, 0) / per);
}

static json_t *describe_latency(const struct histogram *histogram)
{
    return json_pack("{s:I, s:o, s:o}", "count", (json_int_t)histogram_count(histogram, INT64_MAX),
                     "p50", json_number_or_null(histogram_percentile_ms(histogram, 50)), "p99",
                     json_number_or_null(histogram_percentile_ms(histogram, 99)));
}

json_t *traffic_describe(const struct traffic *traffic, int64_t since_ns, int64_t now_ns)
{
    int64_t oldest = now_ns / NS_PER_S - TRAFFIC_PERIOD_S;
    double period_s = (double)(now_ns - MAX(oldest * NS_PER_S, since_ns)) / NS_PER_S;
    struct traffic_second sum = { .waiting = NAN, .kv_usage = NAN };

    for (size_t i = 0; traffic && i < LENGTH(traffic->seconds); i++)
        if (traffic->seconds[i].second >= MAX(oldest, 1))
            merge(&sum, &traffic->seconds[i]);

    struct pace_tally pace = { sum.counts[SERVED_TIMED_STEPS], sum.counts[SERVED_HOST_STEPS],
                               sum.counts[SERVED_GAP_NS], sum.counts[SERVED_DEVICE_NS] };
    // clang-format off
    return json_pack("{s:f, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "period_s", period_s,
                     "requests_per_s", describe_ratio(sum.counts[SERVED_ENDED], period_s),
                     "output_tokens_per_s", describe_ratio(sum.counts[SERVED_OUTPUT_TOKENS], period_s),
                     "steps_per_s", describe_ratio(sum.counts[SERVED_STEPS], period_s),
                     "ttft_ms", describe_latency(&sum.ttft),
                     "itl_ms", describe_latency(&sum.itl),
                     "mean_batch_size", describe_ratio(sum.counts[SERVED_STEP_REQUESTS], (double)sum.counts[SERVED_STEPS]),
                     "mean_step_ms", describe_ratio(sum.counts[SERVED_STEP_NS], NS_PER_MS * (double)sum.counts[SERVED_ENDED_STEPS]),
                     "device_gap_share", json_number_or_null(pace_gap_share(&pace)),
                     "host_paced_share", json_number_or_null(pace_host_share(&pace)),
                     "max_waiting", isnan(sum.waiting) ? json_null() : json_integer((json_int_t)sum.waiting),
                     "max_kv_usage", json_number_or_null(sum.kv_usage));
    // clang-format on
}
