#include "output/web/chart.h"

#include "base/json.h"
#include "output/web/chart_parts.h"

#define POINTS_USUAL 600
#define ROWS_USUAL 200

const struct param chart_params[] = {
    FILTER_RANGE_PARAMS,
    { "points", PARAM_INTEGER, 1, 10000, .help = "cut each series into so many slices" },
    { "rows", PARAM_INTEGER, 1, 3000, .help = "list at most so many requests, and batches" },
    { "blocks", PARAM_INTEGER, 0, 50000,
      .help = "list at most so many steps and kernels in lanes" },
    { "snap", PARAM_BOOLEAN,
      .help = "answer sooner, with edges and slices that may differ a little" },
    { 0 },
};

static void chart_clear(struct chart *chart)
{
    chart_clear_lanes(chart);
    vector_clear(&chart->sampled);
    vector_clear(&chart->tables);
    grid_free(chart->grid);
    spool_clear(&chart->requests);
    vector_clear(&chart->longest);
}

static int describe(struct chart *chart, json_t **ret, struct error *error)
{
    json_auto_t *answer =
        json_pack("{s:f, s:f, s:f}", "from_s", seconds(chart->from_ns), "to_s",
                  seconds(chart->to_ns), "duration_s", seconds(chart->duration_ns));
    int r = answer ? 0 : error_no_memory(error);

    r = r ?: chart_describe_series(chart, answer, error);
    r = r ?: chart_describe_lanes(chart, answer, error);
    r = r ?: chart_describe_rows(chart, answer, error);
    if (r >= 0)
        *ret = TAKE(answer);
    return r;
}

int chart_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    struct range range;
    int r = filter_range(params, &range, error);

    if (r < 0)
        return r;

    int64_t duration_ns = clamp(session->duration_ns, 1, TIME_MAX);
    int64_t from_ns = clamp(range.from_ns, 0, duration_ns - 1);
    CLEANUP(chart_clear)
    struct chart chart = {
        .session = session,
        .duration_ns = duration_ns,
        .from_ns = from_ns,
        .to_ns = clamp(range.to_ns, from_ns + 1, duration_ns),
        .points = params_integer(params, "points", POINTS_USUAL),
        .rows = params_integer(params, "rows", ROWS_USUAL),
        .blocks = params_integer(params, "blocks", 0),
        .line_count = SERIES_LINES,
    };

    r = r ?: chart_load_lanes(&chart, error);
    r = r ?: chart_load_series(&chart, error);
    r = r ?: chart_load_tables(&chart, error);
    if (r >= 0 && params_flag(params, "snap", false))
        r = chart_scan_with_overview(&chart, error);
    else if (r >= 0)
        r = chart_scan_all(&chart, error);
    return r ?: describe(&chart, ret, error);
}

int chart_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    json_auto_t *chart = NULL;
    int r = chart_build(session, params, &chart, error);

    if (r >= 0 && json_dumpf(chart, out, JSON_COMPACT | JSON_PRECISION) < 0)
        return error_set(error, -EIO, "write_failed", "cannot write the output: %m");
    return r;
}
