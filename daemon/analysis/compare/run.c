#include "analysis/compare/run.h"

#include <sys/param.h>

#include "analysis/compare/kernel_changes.h"
#include "analysis/hotspots/hotspots.h"
#include "analysis/statistics.h"
#include "analysis/summary/summary.h"
#include "analysis/tokens.h"
#include "base/json.h"
#include "base/text.h"

#define CPU_WAIT_MAX 0.95
#define GAPS_KEPT 200000 /* enough to judge ITL's error; its value is the summary's */

// clang-format off
#define LATENCY(name, sample) \
    { name ".mean", sample, STATISTIC_MEAN, 1 }, { name ".p50", sample, P50, 1 }, \
    { name ".p90", sample, P90, 1 }, { name ".p99", sample, P99, 1 }
/* Neither better nor worse: a smaller KV cache or a cheaper format lowers them, and is faster. */
#define EFFICIENCY(kind) \
    { "efficiency." kind ".compute_share", .is_rate = true }, \
    { "efficiency." kind ".bandwidth_share", .is_rate = true }
// clang-format on

const struct compared_metric compared_metrics[] = {
    LATENCY("ttft_ms", SAMPLE_TTFT),
    LATENCY("tpot_ms", SAMPLE_TPOT),
    LATENCY("itl_ms", SAMPLE_ITL),
    LATENCY("frontend_ms", SAMPLE_FRONTEND),
    LATENCY("pickup_ms", SAMPLE_PICKUP),
    LATENCY("queue_ms", SAMPLE_QUEUE),
    LATENCY("e2e_ms", SAMPLE_E2E),
    { "throughput.requests_per_s", SAMPLE_REQUEST_RATE, .sign = -1, .is_rate = true },
    { "throughput.output_tokens_per_s", SAMPLE_TOKEN_RATE, .sign = -1, .is_rate = true },
    { "batches.prefill.step_ms.p50", SAMPLE_PREFILL_STEP, P50, 1 },
    { "batches.decode.step_ms.p50", SAMPLE_DECODE_STEP, P50, 1 },
    { "batches.decode.size.mean", SAMPLE_DECODE_SIZE, STATISTIC_MEAN },
    { "pace.device_ms.p50", SAMPLE_DEVICE_STEP, P50, 1 },
    { "pace.device_gap_ms.mean", SAMPLE_DEVICE_GAP, STATISTIC_MEAN, 1 },
    { "pace.host_paced_share" },
    EFFICIENCY("prefill"),
    EFFICIENCY("decode"),
    EFFICIENCY("mixed"),
    { "energy.joules_per_output_token", .sign = 1 },
    { "energy.mean_power_w", .sign = 1, .is_rate = true },
    { "workload.input_tokens", SAMPLE_INPUT_TOKENS, STATISTIC_MEAN },
    { "workload.output_tokens", SAMPLE_OUTPUT_TOKENS, STATISTIC_MEAN },
    { "workload.arrival_gap_ms", SAMPLE_ARRIVAL_GAP, STATISTIC_MEAN },
    { "workload.peak_in_flight" },
    { "prefix_cache.hit_rate" },
    { 0 },
};
_Static_assert(LENGTH(compared_metrics) <= COMPARED_METRICS_MAX, "no room for the estimates");

struct samples {
    struct scope scope;
    observations of[SAMPLE_COUNT];
    observations tokens; /* how many came when */
    double block_tokens[BLOCKS];
    int64_t first_token_ns, last_token_ns;
    uint64_t gap_stride, gaps_owed;
    bool is_out_of_memory;
};

static void samples_clear(struct samples *samples)
{
    for (int kind = 0; kind < SAMPLE_COUNT; kind++)
        spool_clear(&samples->of[kind]);
    spool_clear(&samples->tokens);
}

int compared_metric_find(const char *name)
{
    for (int i = 0; compared_metrics[i].name; i++)
        if (text_equal(compared_metrics[i].name, name))
            return i;
    return -1;
}

json_t *compared_run_at(const struct compared_run *run, const char *path)
{
    json_t *value = run->summary;
    char key[64];

    for (size_t size; *path; path += size + (path[size] == '.')) {
        size = strcspn(path, ".");
        snprintf(key, sizeof(key), "%.*s", (int)size, path);
        value = json_object_get(value, key);
    }
    return value;
}

static void observe(struct samples *samples, enum sample_kind kind, int64_t time_ns, double value)
{
    if (!isnan(value) && !spool_push(&samples->of[kind], (struct observation){ time_ns, value }))
        samples->is_out_of_memory = true;
}

static void observe_request(struct samples *samples, const struct request *request)
{
    int64_t time_ns = request->start_ns;

    if (!request_counts_for_latency(request) || !scope_holds(samples->scope, request))
        return;
    observe(samples, SAMPLE_TTFT, time_ns, request_ttft_ms(request));
    observe(samples, SAMPLE_TPOT, time_ns, request_tpot_ms(request));
    observe(samples, SAMPLE_FRONTEND, time_ns, request_frontend_ms(request));
    observe(samples, SAMPLE_PICKUP, time_ns, request_pickup_ms(request));
    observe(samples, SAMPLE_QUEUE, time_ns, request_queue_ms(request));
    observe(samples, SAMPLE_E2E, time_ns, request_e2e_ms(request));
    if (request->outcome == OUTCOME_FINISHED) {
        observe(samples, SAMPLE_INPUT_TOKENS, time_ns, count_or_nan(request->input_tokens));
        observe(samples, SAMPLE_OUTPUT_TOKENS, time_ns, count_or_nan(request->output_tokens));
    }
}

static void observe_tokens(void *context, const struct token_run *run)
{
    struct samples *samples = context;

    if (!scope_holds(samples->scope, run))
        return;
    samples->first_token_ns = MIN(samples->first_token_ns, run->time_ns);
    samples->last_token_ns = MAX(samples->last_token_ns, run->time_ns);
    samples->is_out_of_memory |=
        !spool_push(&samples->tokens, (struct observation){ run->time_ns, (double)run->tokens });
    if (run->gap_ns == GAP_NONE)
        return;
    for (samples->gaps_owed += run->requests; samples->gaps_owed >= samples->gap_stride;
         samples->gaps_owed -= samples->gap_stride)
        observe(samples, SAMPLE_ITL, run->time_ns, elapsed_ms(0, run->gap_ns));
}

static void observe_batch(struct samples *samples, struct compared_run *run,
                          const struct batch *batch)
{
    bool is_decode = batch_kind(batch) == BATCH_DECODE;
    struct step_times *times = is_decode ? &run->decode : &run->prefill;
    int size_class = MIN((int)(4 * log2(1 + (double)batch_tokens(batch))), STEP_SIZE_CLASSES - 1);
    double ms = batch_step_ms(batch);

    if (is_decode)
        observe(samples, SAMPLE_DECODE_SIZE, batch->start_ns, (double)batch_size(batch));
    if (batch_kind(batch) != BATCH_MIXED)
        observe(samples, is_decode ? SAMPLE_DECODE_STEP : SAMPLE_PREFILL_STEP, batch->start_ns, ms);
    observe(samples, SAMPLE_DEVICE_STEP, batch->start_ns, batch_device_ms(batch));
    observe(samples, SAMPLE_DEVICE_GAP, batch->start_ns, batch_device_gap_ms(batch));
    if (!isnan(ms)) {
        times->count[size_class]++;
        times->ms[size_class] += ms;
    }
}

/* The first and last tenth are left out: every run ramps up and down, and that is no noise. */
static void count_in_block(struct samples *samples, const struct observation *tokens)
{
    double place = ratio((double)(tokens->time_ns - samples->first_token_ns),
                         (double)(samples->last_token_ns - samples->first_token_ns));
    double block = BLOCKS * (place - 0.1) / 0.8;

    if (block >= 0 && block < BLOCKS)
        samples->block_tokens[(int)block] += tokens->value;
}

static int by_edge(const void *a, const void *b)
{
    const struct observation *left = a, *right = b;

    return ORDER(left->time_ns, right->time_ns) ?: (int)(left->value - right->value);
}

/* Observes the gaps between arrivals, and returns the most requests that were in flight. */
static double sweep_arrivals(struct samples *samples, const struct workload *workload)
{
    AUTO_SPOOL observations edges = { 0 };
    int64_t arrived_ns = TIME_UNKNOWN;
    double in_flight = 0, peak = NAN;

    SPOOL_FOREACH (request, &workload->requests) {
        struct observation arrival = { request->arrived_ns, 1 };
        struct observation finish = { time_or(request->finished_ns, TIME_MAX), -1 };

        if (arrival.time_ns != TIME_UNKNOWN && scope_holds(samples->scope, request))
            samples->is_out_of_memory |=
                !spool_push(&edges, arrival) || !spool_push(&edges, finish);
    }
    samples->is_out_of_memory |= !spool_sort(&edges, by_edge);
    SPOOL_FOREACH (edge, &edges) {
        peak = fmax(peak, in_flight += edge->value);
        if (edge->value > 0) {
            observe(samples, SAMPLE_ARRIVAL_GAP, edge->time_ns,
                    elapsed_ms(arrived_ns, edge->time_ns));
            arrived_ns = edge->time_ns;
        }
    }
    return peak;
}

static json_t *mean_of(const observations *sample)
{
    struct tally tally = { 0 };

    SPOOL_FOREACH (observation, sample)
        tally_add(&tally, observation->value);
    return json_number_or_null(tally_mean(&tally));
}

static int gather(struct samples *samples, struct compared_run *run, struct session *session,
                  const struct workload *workload, struct error *error)
{
    samples->gap_stride = 1 + json_integer_value(compared_run_at(run, "itl_ms.count")) / GAPS_KEPT;

    int r = tokens_visit(session, workload, observe_tokens, samples, error);
    if (r < 0)
        return r;
    SPOOL_FOREACH (tokens, &samples->tokens)
        count_in_block(samples, tokens);
    SPOOL_FOREACH (request, &workload->requests)
        observe_request(samples, request);
    SPOOL_FOREACH (batch, &workload->batches)
        if (scope_holds(samples->scope, batch))
            observe_batch(samples, run, batch);

    json_t *peak = json_number_or_null(sweep_arrivals(samples, workload));
    json_object_set_new(run->summary, "workload",
                        json_pack("{s:o, s:o, s:o, s:o}", "input_tokens",
                                  mean_of(&samples->of[SAMPLE_INPUT_TOKENS]), "output_tokens",
                                  mean_of(&samples->of[SAMPLE_OUTPUT_TOKENS]), "arrival_gap_ms",
                                  mean_of(&samples->of[SAMPLE_ARRIVAL_GAP]), "peak_in_flight",
                                  peak));
    return samples->is_out_of_memory ? error_no_memory(error) : 0;
}

static double token_rate_variance(const struct samples *samples)
{
    double mean = 0;

    for (int block = 0; block < BLOCKS; block++)
        mean += samples->block_tokens[block] / BLOCKS;
    if (samples->of[SAMPLE_TTFT].count < 2 * BLOCKS || mean == 0)
        return NAN;
    return relative_variance(samples->block_tokens, mean);
}

static double variance_of(struct samples *samples, const struct compared_metric *metric)
{
    if (metric->sample == SAMPLE_TOKEN_RATE)
        return token_rate_variance(samples);

    /* As tokens over tokens a request: finishes come in waves, which would look like noise. */
    if (metric->sample == SAMPLE_REQUEST_RATE)
        return token_rate_variance(samples) +
               block_variance(&samples->of[SAMPLE_OUTPUT_TOKENS], STATISTIC_MEAN);
    return block_variance(&samples->of[metric->sample], metric->statistic);
}

static int read_facts(struct compared_run *run, struct session *session, struct error *error)
{
    return rows_pairs(
        session,
        "SELECT key, group_concat(value, ', ') FROM (SELECT key, value FROM process_facts"
        " WHERE key IN ('engine', 'engine_version', 'world_size') OR key GLOB 'setting.*' OR key "
        "GLOB '*_version'"
        " UNION SELECT key, value FROM host_facts WHERE key NOT GLOB 'clock_reading.*'"
        " AND key != 'opened_by'"
        " UNION SELECT 'device', model || iif(simulated, ' (simulated)', '') FROM devices"
        " UNION SELECT DISTINCT 'setting.kv_blocks', CAST(kv_blocks AS TEXT) FROM batch_rows"
        "  WHERE kv_blocks IS NOT NULL"
        " UNION SELECT 'instance', name FROM instances ORDER BY 1, 2) GROUP BY key",
        0, &run->facts, error);
}

/*
 * A thread that waits for a share w of the time takes 1 / (1 - w) times as long. That counts twice,
 * since a request may wait for the front end as well as the scheduler, and behind other requests.
 */
double compared_run_host_effect(const struct compared_run *run)
{
    return isnan(run->losses.cpu_wait)
               ? NAN
               : -2 * log1p(-fmin(fmax(run->losses.cpu_wait, 0), CPU_WAIT_MAX));
}

static struct estimate estimate_of(struct samples *samples, const struct compared_run *run,
                                   const struct compared_metric *metric)
{
    const json_t *value = compared_run_at(run, metric->name);
    int direction = metric->is_rate ? -1 : metric->sign;

    return (struct estimate){
        .value = json_is_number(value) ? json_number_value(value) : NAN,
        .relative_variance = variance_of(samples, metric),
        .host_effect = direction * compared_run_host_effect(run),
        .is_input = text_after(metric->name, "workload."),
    };
}

int compared_run_read(struct compared_run *run, struct session *session, const json_t *params,
                      struct error *error)
{
    CLEANUP(samples_clear)
    struct samples samples = { .first_token_ns = TIME_MAX, .last_token_ns = -TIME_MAX };
    AUTO(workload) workload = NULL;
    json_auto_t *no_diagnosis = json_pack("{s:i}", "max_findings", 0);
    struct range part;
    int r = filter_part(session, params, &part, error);

    if (r < 0)
        return r;
    run->started_ns = session->origin_ns;
    run->is_part = !range_is_all(part);
    samples.scope = (struct scope){ SCOPE_ANY, run->is_part ? PHASE_PART : SCOPE_ANY };
    r = summary_build_part(session, no_diagnosis, part, &run->summary, error);
    r = r ?: workload_new(&workload, session, part, error);
    r = r ?: workload_fill(workload, session, error);
    r = r ?: gather(&samples, run, session, workload, error);
    r = r ?: hotspots_read_side(session, params, &run->functions, error);
    r = r ?: read_facts(run, session, error);
    r = r ?: losses_read(&run->losses, session, error);
    r = r ?: kernel_times_read(run->kernels, session, error);
    r = r ?: kernel_calls_read(&run->kernel_calls, session, error);
    for (int i = 0; r >= 0 && compared_metrics[i].name; i++)
        run->estimates[i] = estimate_of(&samples, run, &compared_metrics[i]);
    return r < 0 ? r : workload_check(workload, error);
}

void compared_run_clear(struct compared_run *run)
{
    json_decref(TAKE(run->summary));
    json_decref(TAKE(run->functions));
    json_decref(TAKE(run->facts));
    json_decref(TAKE(run->kernel_calls));
    json_decref(TAKE(run->losses.events));
}
