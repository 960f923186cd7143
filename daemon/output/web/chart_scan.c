/* Reads a chart's tables, whole or in part. */
#include <inttypes.h>
#include <sys/param.h>

#include "analysis/rank_step.h"
#include "base/text.h"
#include "output/web/chart_parts.h"

#define BETWEEN " BETWEEN %" PRId64 " AND %" PRId64

struct scan {
    struct chart *chart;
    const struct chart_table *table;
    struct table_part part;

    int64_t owner;                    /* of the lanes at hand */
    struct chart_lane *lane, *device; /* of a rank, the former is its host's */
    int64_t previous_done_ns;         /* of a batch */
};

static bool add_table(struct chart *chart, enum table_kind kind, int64_t scheduler)
{
    chart->line_count += INDEX_LINES;
    return vector_push(&chart->tables,
                       (struct chart_table){ kind, scheduler, chart->line_count - INDEX_LINES });
}

static bool add_scheduler(void *chart, sqlite3_stmt *row)
{
    return add_table(chart, TABLE_BATCHES, sqlite3_column_int64(row, 0));
}

int chart_load_tables(struct chart *chart, struct error *error)
{
    for (enum table_kind kind = 0; kind < TABLE_BATCHES; kind++)
        if (!add_table(chart, kind, 0))
            return error_no_memory(error);
    return rows_read(chart->session, "SELECT id FROM schedulers ORDER BY id", add_scheduler, chart,
                     error);
}

/* Whether a row is in the part and in the chart. An overview then enters it in the table's index.
 */
static bool takes(const struct scan *scan, int64_t key, int64_t start_ns, int64_t end_ns)
{
    const struct chart *chart = scan->chart;
    size_t line = scan->table->line;

    if (!range_holds(scan->part.starts, start_ns) || end_ns < chart->from_ns ||
        start_ns > chart->to_ns)
        return false;
    if (chart->is_overview) {
        int64_t at_ns = MAX(start_ns, 0);

        grid_add(chart->grid, line + INDEX_FIRST_KEY, JOIN_MIN, at_ns, (double)time_clamp(key));
        grid_add(chart->grid, line + INDEX_LAST_KEY, JOIN_MAX, at_ns, (double)time_clamp(key));
        grid_add(chart->grid, line + INDEX_LONGEST, JOIN_MAX, at_ns, (double)(end_ns - start_ns));
        grid_add(chart->grid, line + INDEX_COUNT, JOIN_SUM, at_ns, 1);
    }
    return true;
}

static bool add_request(void *context, sqlite3_stmt *row)
{
    struct scan *scan = context;
    struct chart *chart = scan->chart;
    struct request request = request_read(row);
    struct life life = request_life(&request, chart->duration_ns);

    if (!takes(scan, request.id, life.start_ns, life.end_ns))
        return true;
    request.is_completed = request_is_completed(&request, row_text(row, REQUEST_COLUMN_COUNT));
    if (!chart->is_drawn)
        chart_plot_request(chart->grid, &request);
    return chart_list_request(
        chart, (struct listed_request){ request.id, life.start_ns, life.end_ns - life.start_ns });
}

static bool add_batch(void *context, sqlite3_stmt *row)
{
    struct scan *scan = context;
    struct chart *chart = scan->chart;
    struct batch batch = batch_read(row);

    batch_follow(&batch, scan->previous_done_ns);
    scan->previous_done_ns = batch.done_ns;

    struct block block = { batch.begin_ns, MAX(batch.done_ns, batch.begin_ns), batch_kind(&batch),
                           batch.id };
    if (batch.step < scan->part.first_key || !takes(scan, batch.step, block.start_ns, block.end_ns))
        return true;
    if (!chart->is_drawn)
        chart_plot_batch(chart->grid, &batch);
    return chart_add_block(chart, scan->lane, block) && chart_list_batch(chart, &batch);
}

/* One that has no end lasts as long as its process. */
static struct block rank_block(const struct chart_lane *lane, int64_t start_ns, int64_t end_ns,
                               int32_t batch)
{
    if (start_ns != TIME_UNKNOWN && end_ns == TIME_UNKNOWN)
        return (struct block){ start_ns, lane->end_ns, BLOCK_UNFINISHED, batch };
    return (struct block){ start_ns, end_ns, BLOCK_STEP, batch };
}

static bool add_rank_step(void *context, int64_t process, int32_t batch,
                          const struct rank_step *step)
{
    struct scan *scan = context;
    struct chart *chart = scan->chart;

    if (process != scan->owner) {
        scan->owner = process;
        scan->lane = chart_find_lane(chart, LANE_HOST, process);
        scan->device = chart_find_lane(chart, LANE_DEVICE, process);
    }
    if (!scan->lane || !scan->device)
        return true;

    struct block host =
        rank_block(scan->lane, step->host_start_ns, rank_step_launched_ns(step), batch);
    struct block wait = { step->host_launched_ns, time_or(step->host_end_ns, scan->lane->end_ns),
                          BLOCK_WAIT, batch };
    struct block device =
        rank_block(scan->device, step->device_start_ns, step->device_end_ns, batch);

    if (!takes(scan, host.start_ns, host.start_ns,
               MAX(MAX(host.end_ns, wait.end_ns), device.end_ns)))
        return true;
    return chart_add_block(chart, scan->lane, host) &&
           (wait.end_ns == wait.start_ns || chart_add_block(chart, scan->lane, wait)) &&
           chart_add_block(chart, scan->device, device);
}

static bool add_sample(void *context, sqlite3_value **columns)
{
    struct scan *scan = context;
    struct chart *chart = scan->chart;
    ptrdiff_t index = rows_find(&chart->sampled, sqlite3_value_int64(columns[1]));

    if (index < 0 || !chart->sampled.items[index].lines)
        return true;

    int64_t time_ns = value_time(columns[2]);
    double value = sqlite3_value_double(columns[3]);
    if (isfinite(value) && takes(scan, sqlite3_value_int64(columns[0]), time_ns, time_ns) &&
        !chart->is_drawn)
        chart_plot_sample(chart->grid, &chart->sampled.items[index], time_ns, value);
    return true;
}

static bool add_kernel(void *context, sqlite3_value **columns)
{
    struct scan *scan = context;
    struct chart *chart = scan->chart;
    int64_t start_ns = time_or(value_time(columns[2]), 0);
    int64_t end_ns = start_ns + MAX(value_time(columns[3]), 0);

    if (!takes(scan, sqlite3_value_int64(columns[0]), start_ns, end_ns))
        return true;

    ptrdiff_t kind = rows_find(&chart->kernel_kinds, sqlite3_value_int64(columns[1]));
    return kind < 0 || chart_add_block(chart, chart->kernel_kinds.items[kind].lane,
                                       (struct block){ start_ns, end_ns, BLOCK_KERNEL + kind,
                                                       sqlite3_value_int(columns[4]) });
}

/* Of rank steps, only the condition. The batch before a part tells when its first one began. */
static char *query_of(const struct chart_table *table, struct table_part part)
{
    switch (table->kind) {
    case TABLE_REQUESTS:
        return text_format("SELECT " REQUEST_COLUMNS ", finish_reason FROM request_rows r "
                           "WHERE id" BETWEEN " AND coalesce(arrived_ns, first_seen_ns)" BETWEEN,
                           part.first_key, part.last_key, part.starts.from_ns, part.starts.to_ns);
    case TABLE_RANK_STEPS:
        return text_format("process IN (SELECT id FROM processes) AND host_start_ns" BETWEEN,
                           part.first_key, part.last_key);
    case TABLE_SAMPLES:
        return text_format("SELECT scan(?, rowid, series, time_ns, value) FROM sample_rows "
                           "WHERE value NOT NULL AND rowid" BETWEEN,
                           part.first_key, part.last_key);
    case TABLE_KERNELS:
        return text_format("SELECT scan(?, id, kind, start_ns, duration_ns, batch) "
                           "FROM operator_rows WHERE id" BETWEEN " AND start_ns" BETWEEN,
                           part.first_key, part.last_key, part.starts.from_ns, part.starts.to_ns);
    default:
        return text_format("SELECT " BATCH_COLUMNS " FROM batch_rows b WHERE scheduler = %" PRId64
                           " AND step" BETWEEN " ORDER BY step",
                           table->scheduler, part.first_key - 1, part.last_key);
    }
}

int chart_scan(struct chart *chart, const struct chart_table *table, struct table_part part,
               struct error *error)
{
    struct scan scan = { chart, table, part, .owner = INT64_MIN, .previous_done_ns = TIME_UNKNOWN };
    AUTO_FREE char *sql = query_of(table, part);

    if (!sql)
        return error_no_memory(error);
    switch (table->kind) {
    case TABLE_REQUESTS:
        return rows_read(chart->session, sql, add_request, &scan, error);
    case TABLE_RANK_STEPS:
        return rank_steps_visit(chart->session, sql, add_rank_step, &scan, error);
    case TABLE_SAMPLES:
        return rows_scan(chart->session, sql, add_sample, &scan, error);
    case TABLE_KERNELS:
        return rows_scan(chart->session, sql, add_kernel, &scan, error);
    default:
        scan.lane = chart_find_lane(chart, LANE_STEPS, table->scheduler);
        return rows_read(chart->session, sql, add_batch, &scan, error);
    }
}

int chart_scan_all(struct chart *chart, struct error *error)
{
    chart->grid = grid_new(chart->from_ns, chart->to_ns, chart->points, chart->line_count);

    int r = chart->grid ? 0 : error_no_memory(error);
    VECTOR_FOREACH (table, &chart->tables) {
        chart_list_lanes(chart, table);
        r = r ?: chart_scan(chart, table, TABLE_WHOLE, error);
    }
    return r < 0 || grid_finish(chart->grid) ? r : error_no_memory(error);
}
