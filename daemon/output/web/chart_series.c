/* A chart's lines. A name says how slices combine: by maximum, by minimum, or as a rate. */
#include "analysis/counters.h"
#include "base/json.h"
#include "base/text.h"
#include "output/web/chart.h"

enum source {
    ARRIVED,
    FINISHED,
    TTFT,
    QUEUE,
    TPOT,
    RUNNING,
    WAITING,
    PREFILL_STEP,
    DECODE_STEP,
    BATCH_SIZE,
    KV_USAGE,
    FIRST_SAMPLED,
};

static const struct line {
    const char *name, *metric;
    bool is_rate, has_min;
} lines[] = {
    [ARRIVED] = { "arrived", .is_rate = true },
    [FINISHED] = { "finished", .is_rate = true },
    [TTFT] = { "ttft_ms" },
    [QUEUE] = { "queue_ms" },
    [TPOT] = { "tpot_ms" },
    [RUNNING] = { "running" },
    [WAITING] = { "waiting" },
    [PREFILL_STEP] = { "prefill_step_ms" },
    [DECODE_STEP] = { "decode_step_ms" },
    [BATCH_SIZE] = { "batch_size" },
    [KV_USAGE] = { "kv_pct" },
    [FIRST_SAMPLED] = { "aicore_pct", "npu.aicore_util_pct", .has_min = true },
    { "hbm_mib", "npu.hbm_used_mib", .has_min = true },
    { "power_w", "npu.power_w", .has_min = true },
    { "host_cpu_pct", "host.cpu_pct" },
};

struct canvas {
    const struct chart *chart;
    struct tally *slices; /* `points` of them for each line */
    bool has_values[LENGTH(lines)];
};

static void plot(struct canvas *canvas, size_t line, int64_t time_ns, double value)
{
    const struct chart *chart = canvas->chart;

    if (time_ns < chart->from_ns || time_ns > chart->to_ns || isnan(value))
        return;

    double share = (double)(time_ns - chart->from_ns) / (double)(chart->to_ns - chart->from_ns);
    size_t slice = (size_t)fmin(share * (double)chart->points, (double)chart->points - 1);
    tally_add(&canvas->slices[line * chart->points + slice], value);
    canvas->has_values[line] = true;
}

/* As in the timeline, a latency belongs to the moment at which it ended. */
static void plot_request(struct canvas *canvas, const struct request *request)
{
    plot(canvas, ARRIVED, request->arrived_ns, 1);
    if (request->is_completed)
        plot(canvas, FINISHED, request->finished_ns, 1);
    if (!request_counts_for_latency(request))
        return;
    plot(canvas, TTFT, request->first_token_ns, request_ttft_ms(request));
    plot(canvas, QUEUE, request->scheduled_ns, request_queue_ms(request));
    plot(canvas, TPOT, request->finished_ns, request_tpot_ms(request));
}

static void plot_batch(struct canvas *canvas, const struct batch *batch)
{
    plot(canvas, RUNNING, batch->start_ns, count_or_nan(batch->running));
    plot(canvas, WAITING, batch->start_ns, count_or_nan(batch->waiting));
    plot(canvas, batch_kind(batch) == BATCH_DECODE ? DECODE_STEP : PREFILL_STEP, batch->start_ns,
         batch_step_ms(batch));
    plot(canvas, BATCH_SIZE, batch->start_ns, (double)batch_size(batch));
    plot(canvas, KV_USAGE, batch->start_ns, 100 * batch->kv_usage);
}

static void plot_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    for (size_t line = FIRST_SAMPLED; line < LENGTH(lines); line++)
        if (text_equal(series->metric, lines[line].metric))
            plot(context, line, time_ns, value);
}

static double highest(const struct tally *slice, UNUSED double slice_s)
{
    return tally_max(slice);
}

static double lowest(const struct tally *slice, UNUSED double slice_s)
{
    return slice->count ? slice->min : NAN;
}

static double rate(const struct tally *slice, double slice_s)
{
    return (double)slice->count / slice_s;
}

static bool add_line(json_t *series, const struct canvas *canvas, size_t line, const char *suffix,
                     double (*reduce)(const struct tally *slice, double slice_s))
{
    const struct chart *chart = canvas->chart;
    double slice_s = seconds(chart->to_ns - chart->from_ns) / (double)chart->points;
    json_auto_t *values = json_array();
    char name[64];

    for (size_t i = 0; i < chart->points; i++) {
        double value = reduce(&canvas->slices[line * chart->points + i], slice_s);

        if (json_array_append_new(values, json_number_or_null(round(value * 1e3) / 1e3)) < 0)
            return false;
    }
    snprintf(name, sizeof(name), "%s_%s", lines[line].name, suffix);
    return json_object_set(series, name, values) == 0;
}

static json_t *describe_lines(const struct canvas *canvas)
{
    json_auto_t *series = json_object();
    bool ok = true;

    for (size_t line = 0; ok && line < LENGTH(lines); line++) {
        if (!canvas->has_values[line])
            continue;
        ok = lines[line].is_rate ? add_line(series, canvas, line, "per_s", rate)
                                 : add_line(series, canvas, line, "max", highest);
        if (ok && lines[line].has_min)
            ok = add_line(series, canvas, line, "min", lowest);
    }
    return ok ? TAKE(series) : NULL;
}

int chart_add_series(struct chart *chart, struct error *error)
{
    AUTO_FREE struct tally *slices = calloc(LENGTH(lines) * chart->points, sizeof(*slices));
    AUTO(counters) counters = NULL;
    struct canvas canvas = { chart, slices };

    if (!slices)
        return error_no_memory(error);
    SPOOL_FOREACH (request, &chart->workload->requests)
        plot_request(&canvas, request);
    SPOOL_FOREACH (batch, &chart->workload->batches)
        plot_batch(&canvas, batch);

    int r = counters_load(&counters, chart->session, error);
    if (r >= 0)
        r = counters_scan(counters, chart->session, plot_sample, &canvas, error);
    if (r < 0)
        return r;

    r = json_object_update_new(chart->answer, json_pack("{s:b, s:o}", "simulated",
                                                        counters_are_simulated(counters), "series",
                                                        describe_lines(&canvas)));
    return r < 0 ? error_no_memory(error) : 0;
}
