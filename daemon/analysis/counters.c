#include "analysis/counters.h"

#include "base/text.h"

static const char cards_sql[] =
    "SELECT count(*) FROM (SELECT DISTINCT " NODE_OF("id") ", coalesce(card, id) FROM devices)";

struct scan {
    struct counters *counters;
    sample_visitor *visit;
    void *context;
};

void counters_free(struct counters *counters)
{
    if (!counters)
        return;
    VECTOR_FOREACH (series, &counters->series)
        free(series->metric);
    free(counters->series.items);
    free(counters);
}

static bool add_series(struct counters *counters, const struct session *session, sqlite3_stmt *row)
{
    const char *name = row_text(row, 1) ?: "";
    AUTO_FREE char *metric = text_copy(name, strlen(name));
    int32_t device = row_count(row, 2);
    int16_t node = row_node(row, 5);

    return metric && vector_push(&counters->series,
                                 (struct series){
                                     .id = sqlite3_column_int64(row, 0),
                                     .metric = TAKE(metric),
                                     .device = device,
                                     .pid = row_count(row, 3),
                                     .node = node,
                                     .last_ns = time_clamp(session_node(session, node).start_ns),
                                     .is_simulated = sqlite3_column_int(row, 4),
                                     .is_power = device >= 0 && text_equal(name, METRIC_POWER) });
}

int counters_load(struct counters **ret, struct session *session, struct error *error)
{
    AUTO(counters) counters = calloc(1, sizeof(*counters));
    AUTO_STATEMENT row = NULL;

    if (!counters)
        return error_no_memory(error);

    int r = session_prepare(
        session, &row,
        "SELECT s.id, metric, device, pid, simulated, node FROM series s "
        "LEFT JOIN devices d ON d.id = " DEVICE_ROW("node", "device") " ORDER BY s.id",
        error);
    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (!add_series(counters, session, row))
            return error_no_memory(error);
    r = r ?: rows_integer(session, cards_sql, &counters->cards, error);
    if (r < 0)
        return r;

    *ret = TAKE(counters);
    return 0;
}

size_t counters_first_of(const struct counters *counters, int64_t node)
{
    return vector_count_before(&counters->series, series, series->node < node);
}

static void reach(struct series *series, int64_t time_ns)
{
    if (time_ns - series->last_ns > series->longest_gap_ns) {
        series->longest_gap_ns = time_ns - series->last_ns;
        series->longest_gap_start_ns = series->last_ns;
    }
}

static bool scan_sample(void *context, sqlite3_value **columns)
{
    struct scan *scan = context;
    int64_t id = sqlite3_value_int64(columns[0]);
    int64_t time_ns = time_clamp(sqlite3_value_int64(columns[1]));
    double value = sqlite3_value_double(columns[2]);
    ptrdiff_t index = rows_find(&scan->counters->series, id);

    if (index < 0 || !isfinite(value) ||
        (value == 0 && sqlite3_value_type(columns[2]) == SQLITE_NULL))
        return true;

    struct series *series = &scan->counters->series.items[index];

    if (scan->visit)
        scan->visit(scan->context, series, time_ns, value);
    reach(series, time_ns);
    if (time_ns >= series->last_ns || series->tally.count == 0) {
        series->last_ns = time_ns;
        series->last_value = value;
    }
    tally_add(&series->tally, value);
    return true;
}

int counters_scan(struct counters *counters, struct session *session, sample_visitor *visit,
                  void *context, struct error *error)
{
    int r = rows_scan(session, "SELECT scan(?, series, time_ns, value) FROM sample_rows",
                      scan_sample, &(struct scan){ counters, visit, context }, error);

    VECTOR_FOREACH (series, &counters->series)
        reach(series, time_clamp(session_node(session, series->node).end_ns));
    return r;
}

bool counters_lack_a_card(const struct counters *counters)
{
    int64_t metered = 0;

    VECTOR_FOREACH (series, &counters->series)
        metered += series->is_power && series->tally.count > 0;
    return metered < counters->cards;
}

bool counters_are_simulated(const struct counters *counters)
{
    VECTOR_FOREACH (series, &counters->series)
        if (series->is_simulated && series->tally.count > 0)
            return true;
    return false;
}
