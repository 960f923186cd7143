/* A chart's series. A name says how slices combine: by maximum, by minimum, or as a rate. */
#include "base/json.h"
#include "base/text.h"
#include "output/web/chart_parts.h"

#define METRIC_LOAD "npu.aicore_util_pct"

enum series {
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

static const struct {
    const char *name;
    enum join join;
    const char *metric;
} lines[] = {
    [ARRIVED] = { "arrived_per_s", JOIN_SUM },
    [FINISHED] = { "finished_per_s", JOIN_SUM },
    [TTFT] = { "ttft_ms_max", JOIN_MAX },
    [QUEUE] = { "queue_ms_max", JOIN_MAX },
    [TPOT] = { "tpot_ms_max", JOIN_MAX },
    [RUNNING] = { "running_max", JOIN_MAX },
    [WAITING] = { "waiting_max", JOIN_MAX },
    [PREFILL_STEP] = { "prefill_step_ms_max", JOIN_MAX },
    [DECODE_STEP] = { "decode_step_ms_max", JOIN_MAX },
    [BATCH_SIZE] = { "batch_size_max", JOIN_MAX },
    [KV_USAGE] = { "kv_pct_max", JOIN_MAX },
    [FIRST_SAMPLED] = { "aicore_pct_max", JOIN_MAX, METRIC_LOAD },
    { "aicore_pct_min", JOIN_MIN, METRIC_LOAD },
    { "hbm_mib_max", JOIN_MAX, "npu.hbm_used_mib" },
    { "hbm_mib_min", JOIN_MIN, "npu.hbm_used_mib" },
    { "power_w_max", JOIN_MAX, "npu.power_w" },
    { "power_w_min", JOIN_MIN, "npu.power_w" },
    { "host_cpu_pct_max", JOIN_MAX, "host.cpu_pct" },
};
_Static_assert(LENGTH(lines) == SERIES_LINES, "the lanes' lines follow these");

static bool add_sampled(void *context, sqlite3_stmt *row)
{
    struct chart *chart = context;
    const char *metric = row_text(row, 1) ?: "";
    struct sampled_series series = { sqlite3_column_int64(row, 0) };

    for (size_t line = FIRST_SAMPLED; line < SERIES_LINES; line++)
        series.lines |= (uint32_t)text_equal(metric, lines[line].metric) << line;
    if (text_equal(metric, METRIC_LOAD))
        series.lane = chart_find_lane(chart, LANE_NPU, row_time(row, 2));
    return vector_push(&chart->sampled, series);
}

int chart_load_series(struct chart *chart, struct error *error)
{
    return rows_read(chart->session,
                     "SELECT id, metric, " DEVICE_ROW("node", "device") " FROM series ORDER BY id",
                     add_sampled, chart, error);
}

static void plot(struct grid *grid, size_t line, int64_t time_ns, double value)
{
    grid_add(grid, line, lines[line].join, time_ns, value);
}

/* As in the timeline, a latency belongs to the moment at which it ended. */
void chart_plot_request(struct grid *grid, const struct request *request)
{
    plot(grid, ARRIVED, request->arrived_ns, 1);
    if (request->is_completed)
        plot(grid, FINISHED, request->finished_ns, 1);
    if (!request_counts_for_latency(request))
        return;
    plot(grid, TTFT, request->first_token_ns, request_ttft_ms(request));
    plot(grid, QUEUE, request->scheduled_ns, request_queue_ms(request));
    plot(grid, TPOT, request->finished_ns, request_tpot_ms(request));
}

void chart_plot_batch(struct grid *grid, const struct batch *batch)
{
    plot(grid, RUNNING, batch->begin_ns, count_or_nan(batch->running));
    plot(grid, WAITING, batch->begin_ns, count_or_nan(batch->waiting));
    plot(grid, batch_kind(batch) == BATCH_DECODE ? DECODE_STEP : PREFILL_STEP, batch->begin_ns,
         batch_step_ms(batch));
    plot(grid, BATCH_SIZE, batch->begin_ns, (double)batch_size(batch));
    plot(grid, KV_USAGE, batch->begin_ns, 100 * batch->kv_usage);
}

void chart_plot_sample(struct grid *grid, const struct sampled_series *series, int64_t time_ns,
                       double value)
{
    for (size_t line = FIRST_SAMPLED; line < SERIES_LINES; line++)
        if (series->lines >> line & 1)
            plot(grid, line, time_ns, value);
    if (series->lane)
        grid_add(grid, series->lane->line + LANE_BUSY, JOIN_MAX, time_ns, value / 100);
}

static json_t *describe_line(const struct grid *grid, const struct grid_line *line)
{
    double scale = line->join == JOIN_SUM ? NS_PER_S / grid->slice_ns : 1;
    json_auto_t *values = json_array();

    for (size_t i = 0; i < grid->points; i++)
        if (json_array_append_new(
                values, json_number_or_null(round(line->values[i] * scale * 1e3) / 1e3)) < 0)
            return NULL;
    return TAKE(values);
}

static const char simulated_sql[] = "SELECT 1 FROM series JOIN devices d ON d.id = " DEVICE_ROW(
    "node", "device") " WHERE simulated";

int chart_describe_series(const struct chart *chart, json_t *answer, struct error *error)
{
    const struct grid *grid = chart->grid;
    json_auto_t *series = json_object();
    int64_t is_simulated;
    int r = rows_integer(chart->session, simulated_sql, &is_simulated, error);

    if (r < 0)
        return r;
    for (size_t i = 0; i < SERIES_LINES; i++)
        if (grid->lines[i].values)
            r |= json_object_set_new(series, lines[i].name, describe_line(grid, &grid->lines[i]));
    r |= json_object_update_new(
        answer, json_pack("{s:b, s:O}", "simulated", (int)is_simulated, "series", series));
    return r < 0 ? error_no_memory(error) : 0;
}
