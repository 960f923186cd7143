#include "analysis/timeline.h"

#include "analysis/describe.h"
#include "analysis/energy.h"
#include "analysis/filter.h"
#include "base/text.h"

#define INTERVALS_SKETCH 6
#define INTERVALS_USUAL 120
#define INTERVALS_MAX 500

const struct param timeline_params[] = {
    { "interval", PARAM_DURATION, 0.001, 1e7, .help = "the length of each interval" },
    FILTER_RANGE_PARAMS,
    FILTER_INSTANCE_PARAM,
    { 0 },
};

enum latency {
    LATENCY_QUEUE,
    LATENCY_TTFT,
    LATENCY_TPOT,
    LATENCY_E2E,
    LATENCY_COUNT
};

struct interval {
    int64_t start_ns, end_ns;
    uint64_t arrived, finished, output_tokens;
    double waiting_ns, running_ns; /* summed over requests */
    struct values values[LATENCY_COUNT];
    struct distribution latencies[LATENCY_COUNT];
    struct values gaps_ns;
    struct distribution itl_ms;
    struct pace_tally pace;
    struct tally batch_size, step_ms, kv_usage, aicore_util_pct, host_cpu_pct;
};

struct timeline {
    struct scope scope;
    int64_t from_ns, to_ns, interval_ns;
    size_t count;
    struct interval *intervals;
    struct meters meters; /* one for each interval */
};

void timeline_free(struct timeline *timeline)
{
    if (!timeline)
        return;
    for (size_t i = 0; timeline->intervals && i < timeline->count; i++)
        values_clear(&timeline->intervals[i].gaps_ns);
    free(timeline->intervals);
    free(timeline->meters.items);
    free(timeline);
}

/* The shortest 1, 2 or 5 times a power of ten that needs at most `count` intervals. */
static int64_t round_interval(int64_t length_ns, int64_t count)
{
    static const int64_t digits[] = { 1, 2, 5 };

    for (int64_t power = NS_PER_MS;; power *= 10)
        for (size_t i = 0; i < LENGTH(digits); i++)
            if (digits[i] * power >= (length_ns + count - 1) / count)
                return digits[i] * power;
}

static int timeline_new(struct timeline **ret, struct scope scope, int64_t from_ns, int64_t to_ns,
                        int64_t interval_ns, struct error *error)
{
    int64_t count = to_ns > from_ns ? (to_ns - from_ns - 1) / interval_ns + 1 : 0;

    if (count > INTERVALS_MAX)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "a timeline has at most %d intervals; set interval to %gs or more, or "
                         "narrow from and to",
                         INTERVALS_MAX, seconds(round_interval(to_ns - from_ns, INTERVALS_MAX)));

    AUTO(timeline) timeline = malloc(sizeof(*timeline));
    if (!timeline)
        return error_no_memory(error);
    *timeline = (struct timeline){ scope, from_ns, to_ns, interval_ns, count };
    timeline->intervals = calloc(count + 1, sizeof(struct interval));
    timeline->meters = (struct meters){ calloc(count + 1, sizeof(struct meter)), count };
    if (!timeline->intervals || !timeline->meters.items)
        return error_no_memory(error);

    for (int64_t i = 0; i < count; i++) {
        struct interval *interval = &timeline->intervals[i];

        interval->start_ns = from_ns + i * interval_ns;
        interval->end_ns = clamp(interval->start_ns + interval_ns, from_ns, to_ns);
        timeline->meters.items[i] = meter_over(interval->start_ns, interval->end_ns);
    }
    *ret = TAKE(timeline);
    return 0;
}

/* NULL outside the timeline, and so for an unknown time. */
static struct interval *interval_at(const struct timeline *timeline, int64_t time_ns)
{
    if (time_ns < timeline->from_ns || time_ns >= timeline->to_ns)
        return NULL;
    return &timeline->intervals[(time_ns - timeline->from_ns) / timeline->interval_ns];
}

static double overlap_ns(const struct interval *interval, int64_t start_ns, int64_t end_ns)
{
    return (double)(clamp(end_ns, interval->start_ns, interval->end_ns) -
                    clamp(start_ns, interval->start_ns, interval->end_ns));
}

static void add_life(struct timeline *timeline, struct life life)
{
    struct interval *interval =
        interval_at(timeline, clamp(life.start_ns, timeline->from_ns, TIME_MAX));

    for (; interval && interval < timeline->intervals + timeline->count; interval++) {
        if (interval->start_ns >= life.end_ns)
            break;
        interval->waiting_ns += overlap_ns(interval, life.start_ns, life.prefill_ns);
        interval->running_ns += overlap_ns(interval, life.prefill_ns, life.end_ns);
    }
}

/* A latency belongs to the interval in which it ended. */
static void add_latency(struct timeline *timeline, enum latency latency, int64_t end_ns, double ms)
{
    struct interval *interval = interval_at(timeline, end_ns);

    if (interval)
        values_add(&interval->values[latency], ms);
}

static void add_request(struct timeline *timeline, const struct request *request)
{
    struct interval *arrival = interval_at(timeline, request->arrived_ns);
    struct interval *finish = interval_at(timeline, request->finished_ns);

    if (arrival)
        arrival->arrived++;
    if (finish && request->is_completed)
        finish->finished++;
    if (!request_counts_for_latency(request))
        return;
    add_latency(timeline, LATENCY_QUEUE, request->scheduled_ns, request_queue_ms(request));
    add_latency(timeline, LATENCY_TTFT, request->first_token_ns, request_ttft_ms(request));
    add_latency(timeline, LATENCY_TPOT, request->finished_ns, request_tpot_ms(request));
    add_latency(timeline, LATENCY_E2E, request->finished_ns, request_e2e_ms(request));
}

static void add_batch(struct timeline *timeline, const struct batch *batch)
{
    struct interval *interval = interval_at(timeline, batch->start_ns);

    if (!interval)
        return;
    tally_add(&interval->batch_size, (double)batch_size(batch));
    tally_add(&interval->step_ms, batch_step_ms(batch));
    tally_add(&interval->kv_usage, batch->kv_usage);
    pace_tally_add(&interval->pace, &batch->pace);
}

void timeline_add_run(struct timeline *timeline, const struct token_run *run)
{
    struct interval *interval = interval_at(timeline, run->time_ns);

    if (interval)
        interval->output_tokens += run->tokens;
}

static void add_run_with_gap(void *context, const struct token_run *run)
{
    struct timeline *timeline = context;
    struct interval *interval = interval_at(timeline, run->time_ns);

    if (interval && scope_holds(timeline->scope, run)) {
        interval->output_tokens += run->tokens;
        token_gaps_add(&interval->gaps_ns, run);
    }
}

static int add_tokens(struct timeline *timeline, struct session *session,
                      const struct workload *workload, struct error *error)
{
    int r = tokens_visit(session, workload, add_run_with_gap, timeline, error);

    for (size_t i = 0; r >= 0 && i < timeline->count; i++)
        if (!token_gaps_finish(&timeline->intervals[i].gaps_ns, &timeline->intervals[i].itl_ms))
            return error_no_memory(error);
    return r;
}

static void add_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    struct timeline *timeline = context;
    struct interval *interval = interval_at(timeline, time_ns);

    meters_add_sample(&timeline->meters, series, time_ns, value);
    if (interval && text_equal(series->metric, "npu.aicore_util_pct"))
        tally_add(&interval->aicore_util_pct, value);
    else if (interval && text_equal(series->metric, "host.cpu_pct"))
        tally_add(&interval->host_cpu_pct, value);
}

static int add_workload(struct timeline *timeline, const struct workload *workload,
                        struct error *error)
{
    bool is_whole = true;

    SPOOL_FOREACH (request, &workload->requests)
        if (scope_holds(timeline->scope, request)) {
            add_request(timeline, request);
            add_life(timeline, request_life(request, workload->duration_ns));
        }
    SPOOL_FOREACH (batch, &workload->batches)
        if (scope_holds(timeline->scope, batch))
            add_batch(timeline, batch);
    for (size_t i = 0; i < timeline->count; i++)
        for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
            is_whole &= values_finish(&timeline->intervals[i].values[latency],
                                      &timeline->intervals[i].latencies[latency]);
    return is_whole ? 0 : error_no_memory(error);
}

static double per_second(const struct interval *interval, double amount)
{
    return amount / seconds(interval->end_ns - interval->start_ns);
}

/* A sketch is for the eye. */
static json_t *describe_roughly(double value)
{
    return describe_number(round(value * 100) / 100);
}

static json_t *describe_sketch(const struct timeline *timeline, size_t index)
{
    const struct interval *at = &timeline->intervals[index];

    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "start_s", json_real(seconds(at->start_ns)),
        "requests_per_s", describe_roughly(per_second(at, (double)at->finished)),
        "output_tokens_per_s", describe_roughly(per_second(at, (double)at->output_tokens)),
        "ttft_p99_ms", describe_roughly(at->latencies[LATENCY_TTFT].percentiles[P99]),
        "tpot_p99_ms", describe_roughly(at->latencies[LATENCY_TPOT].percentiles[P99]),
        "running", describe_roughly(per_second(at, at->running_ns / NS_PER_S)),
        "waiting", describe_roughly(per_second(at, at->waiting_ns / NS_PER_S)),
        "kv_usage", describe_roughly(tally_mean(&at->kv_usage)));
    // clang-format on
}

static json_t *describe_interval(const struct timeline *timeline, size_t index)
{
    const struct interval *at = &timeline->intervals[index];

    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o,"
                     " s:o, s:o, s:o, s:o, s:o}",
        "start_s", json_real(seconds(at->start_ns)),
        "end_s", json_real(seconds(at->end_ns)),
        "arrivals_per_s", describe_number(per_second(at, (double)at->arrived)),
        "requests_per_s", describe_number(per_second(at, (double)at->finished)),
        "output_tokens_per_s", describe_number(per_second(at, (double)at->output_tokens)),
        "ttft_ms", describe_distribution(&at->latencies[LATENCY_TTFT]),
        "tpot_ms", describe_distribution(&at->latencies[LATENCY_TPOT]),
        "itl_ms", describe_distribution(&at->itl_ms),
        "queue_ms", describe_distribution(&at->latencies[LATENCY_QUEUE]),
        "e2e_ms", describe_distribution(&at->latencies[LATENCY_E2E]),
        "running", describe_number(per_second(at, at->running_ns / NS_PER_S)),
        "waiting", describe_number(per_second(at, at->waiting_ns / NS_PER_S)),
        "batch_size", describe_tally(&at->batch_size),
        "step_ms", describe_tally(&at->step_ms),
        "device_gap_share", describe_number(pace_gap_share(&at->pace)),
        "host_paced_share", describe_number(pace_host_share(&at->pace)),
        "kv_usage", describe_tally(&at->kv_usage),
        "aicore_util_pct", describe_tally(&at->aicore_util_pct),
        "host_cpu_pct", describe_tally(&at->host_cpu_pct),
        "power_w", describe_number(meter_watts(&timeline->meters.items[index])));
    // clang-format on
}

static json_t *describe_intervals(const struct timeline *timeline,
                                  json_t *(*describe)(const struct timeline *, size_t))
{
    json_auto_t *intervals = json_array();

    for (size_t i = 0; i < timeline->count; i++)
        if (json_array_append_new(intervals, describe(timeline, i)) < 0)
            return NULL;
    return TAKE(intervals);
}

int timeline_new_sketch(struct timeline **ret, const struct workload *workload, struct error *error)
{
    AUTO(timeline) timeline = NULL;
    bool is_idle = workload->requests.count == 0 && workload->batches.count == 0;
    int64_t to_ns = is_idle ? 0 : workload->duration_ns;
    int r = timeline_new(&timeline, SCOPE_WHOLE, 0, to_ns, round_interval(to_ns, INTERVALS_SKETCH),
                         error);

    if (r >= 0)
        r = add_workload(timeline, workload, error);
    if (r >= 0)
        *ret = TAKE(timeline);
    return r;
}

json_t *timeline_describe_sketch(const struct timeline *timeline)
{
    return describe_intervals(timeline, describe_sketch);
}

static int timeline_from_params(struct timeline **ret, struct session *session,
                                const struct workload *workload, const json_t *params,
                                struct error *error)
{
    struct scope scope = SCOPE_WHOLE;
    struct range range;
    int64_t id = 0;
    int r = filter_range(params, &range, error);

    if (r >= 0)
        r = filter_instance(session, params, &id, error);
    if (r < 0)
        return r;
    if (r > 0) {
        scope.instance = (int)rows_find(&workload->instances, id);
        if (scope.instance < 0)
            return error_set(error, -EINVAL, "invalid_parameter",
                             "only a session's first %d instances have a timeline of their own",
                             WORKLOAD_INSTANCES_MAX);
    }

    int64_t from_ns = clamp(range.from_ns, 0, workload->duration_ns);
    int64_t to_ns = clamp(range.to_ns, from_ns, workload->duration_ns);
    int64_t usual_ns = round_interval(to_ns - from_ns, INTERVALS_USUAL);
    return timeline_new(ret, scope, from_ns, to_ns, params_ns(params, "interval", usual_ns), error);
}

int timeline_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(timeline) timeline = NULL;
    AUTO(counters) counters = NULL;
    int r = workload_load(&workload, session, error);

    if (r >= 0)
        r = timeline_from_params(&timeline, session, workload, params, error);
    if (r >= 0)
        r = add_workload(timeline, workload, error);
    if (r >= 0)
        r = add_tokens(timeline, session, workload, error);
    if (r >= 0)
        r = counters_load(&counters, session, error);
    if (r >= 0)
        r = counters_scan(counters, session, add_sample, timeline, error);
    if (r >= 0)
        r = workload_check(workload, error);
    if (r < 0)
        return r;

    meters_finish(&timeline->meters, counters);
    *ret = json_pack("{s:f, s:b, s:o}", "interval_s", seconds(timeline->interval_ns), "simulated",
                     counters_are_simulated(counters), "intervals",
                     describe_intervals(timeline, describe_interval));
    return *ret ? 0 : error_no_memory(error);
}
