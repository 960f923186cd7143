#include "server/history/query.h"

#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "server/history/events.h"
#include "server/history/figures.h"
#include "server/history/usual.h"

#define INTERVALS_MAX 3000 /* the minutes of two days fit */
#define INTERVALS_USUAL 120

const struct param history_params[] = {
    { "from", PARAM_TEXT, 1, MOMENT_TEXT_MAX },
    { "to", PARAM_TEXT, 1, MOMENT_TEXT_MAX },
    { "interval", PARAM_DURATION, 1, 366 * DAY_S },
    { "max_intervals", PARAM_INTEGER, 1, INTERVALS_MAX },
    { "instance", PARAM_TEXT, 1, 1024 },
    { "baseline_from", PARAM_TEXT, 1, MOMENT_TEXT_MAX },
    { "baseline_to", PARAM_TEXT, 1, MOMENT_TEXT_MAX },
    { "bins", PARAM_BOOLEAN },
    { 0 },
};

int history_query_parse(struct history_query *ret, const json_t *params, int64_t now_s,
                        struct error *error)
{
    int64_t interval_s = (int64_t)params_number(params, "interval", 0);

    *ret = (struct history_query){
        .interval_s = interval_s,
        .max_intervals =
            params_integer(params, "max_intervals", interval_s ? INTERVALS_MAX : INTERVALS_USUAL),
        .instance = params_text(params, "instance", NULL),
        .wants_bins = params_flag(params, "bins", false),
    };
    return wall_ranges_parse(&ret->range, &ret->baseline, params, now_s, error);
}

/* Of whole rows, and long enough that the rows which there are make few enough. */
static int64_t choose_interval_s(const struct history_query *query, struct wall_range extent,
                                 const struct tier *finest)
{
    static const int64_t round_minutes[] = { 1, 2, 5, 10, 20, 30, 60, 120, 180, 360, 720, 1440 };
    int64_t asked_s = round_up(query->interval_s, finest->span_s);
    int64_t least_s = MAX((extent.to_s - extent.from_s - 1) / query->max_intervals + 1, asked_s);

    if (asked_s == least_s)
        return asked_s;
    for (size_t i = 0; i < LENGTH(round_minutes); i++)
        if (round_minutes[i] * MINUTE_S >= MAX(least_s, finest->span_s))
            return round_minutes[i] * MINUTE_S;
    return round_up(least_s, DAY_S);
}

/* Holds one interval's sum at a time. */
struct series {
    struct history_scan scan;
    struct wall_range range;
    int64_t interval_s, origin_s;
    int64_t start_s; /* of the interval in `part`, or -1 */
    struct rollup *part, *total;
    json_t *intervals;
};

static bool end_interval(struct series *series)
{
    struct wall_range range = { MAX(series->start_s, series->range.from_s),
                                MIN(series->start_s + series->interval_s, series->range.to_s) };

    if (series->start_s < 0)
        return true;
    if (json_array_append_new(series->intervals, figures_describe(series->part, range)) < 0)
        return false;
    rollup_merge(series->total, series->part);
    rollup_clear(series->part);
    return true;
}

static struct rollup *interval_for(struct history_scan *scan, int64_t time_s)
{
    struct series *series = (struct series *)scan;
    int64_t start_s = series->origin_s + round_down(time_s - series->origin_s, series->interval_s);

    if (start_s != series->start_s && !end_interval(series))
        return NULL;
    series->start_s = start_s;
    return series->part;
}

static int read_series(struct series *series, const struct history_query *query, sqlite3 *db)
{
    struct history_scan *scan = &series->scan;
    struct wall_range extent;
    int status = history_round_range(db, query->range, &series->range, &scan->finest)
                     ?: history_extent(db, series->range, scan->finest, &extent);

    if (status != SQLITE_OK)
        return status;
    series->interval_s = choose_interval_s(query, extent, scan->finest);
    /* So that days begin at the caller's midnight, if the range does. */
    series->origin_s = series->interval_s > HOUR_S ? round_down(series->range.from_s, HOUR_S) : 0;
    for (scan->coarsest = &tiers[TIER_COUNT - 1]; series->interval_s % scan->coarsest->span_s;)
        scan->coarsest--;
    return history_scan(db, series->range, scan) ?: end_interval(series) ? SQLITE_OK : SQLITE_NOMEM;
}

static void warn(json_t *answer, json_t *text)
{
    json_array_append_new(json_object_get(answer, "warnings"), text);
}

static void warn_of_gaps(json_t *answer, const struct series *series,
                         const struct history_query *query)
{
    double dropped = series->total->fields[ROLLUP_DROPPED_EVENTS];

    if (query->interval_s && query->interval_s != series->interval_s)
        warn(answer, json_sprintf("the interval is %jd s, since a finer one is not kept for this "
                                  "range or would give more than %jd intervals",
                                  (intmax_t)series->interval_s, (intmax_t)query->max_intervals));
    if (series->scan.damaged)
        warn(answer, json_sprintf("%zu rows of the history are damaged, and were left out",
                                  series->scan.damaged));
    if (dropped > 0)
        warn(answer,
             json_sprintf("the recorder missed %.0f events in this range, so its counts may "
                          "be too low",
                          dropped));
}

static json_t *keys_of(json_t *object)
{
    json_t *keys = json_array(), *value;
    const char *key;

    json_object_foreach (object, key, value)
        json_array_append_new(keys, json_string(key));
    return keys;
}

static json_t *describe_series(const struct series *series, const struct history_query *query)
{
    json_t *total = figures_describe(series->total, series->range);

    if (query->wants_bins)
        figures_add_bins(total, series->total);
    // clang-format off
    return json_pack("{s:o, s:o, s:I, s:s?, s:o, s:b, s:[], s:O, s:o}",
                     "from", json_of_time(series->range.from_s),
                     "to", json_of_time(series->range.to_s),
                     "interval_s", (json_int_t)series->interval_s,
                     "instance", query->instance,
                     "instances", keys_of(series->scan.instances),
                     "simulated", series->total->fields[ROLLUP_SIMULATED_READINGS] > 0,
                     "warnings",
                     "intervals", series->intervals,
                     "total", total);
    // clang-format on
}

int history_query_answer(void *context, sqlite3 *db)
{
    struct history_query *query = context;
    char name[MODEL_NAME_SIZE]; /* as it is stored */
    const char *instance =
        query->instance ? text_copy_to(name, sizeof(name), query->instance, strlen(query->instance))
                        : NULL;
    AUTO_FREE struct rollup *part = rollup_new(), *total = rollup_new();
    json_auto_t *instances = json_object(), *intervals = json_array();
    struct series series = { { instance, .rollup_for = interval_for, .instances = instances },
                             .start_s = -1,
                             .part = part,
                             .total = total,
                             .intervals = intervals };
    int status = part && total ? read_series(&series, query, db) : SQLITE_NOMEM;

    json_decref(TAKE(query->answer));
    if (status != SQLITE_OK || !(query->answer = describe_series(&series, query)))
        return status ?: SQLITE_NOMEM;
    query->range = series.range;
    warn_of_gaps(query->answer, &series, query);
    status = usual_add(query->answer, db, series.range, query->baseline, instance)
                 ?: events_add(query->answer, db, series.range, instance, instances);
    if (status != SQLITE_OK || !query->baseline.to_s)
        return status;
    return events_compare_settings(query->answer, db, query->baseline.to_s, instance);
}
