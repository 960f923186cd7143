#include "output/web/chart.h"

#include "analysis/filter.h"
#include "base/json.h"

#define POINTS_USUAL 600
#define ROWS_USUAL 200

const struct param chart_params[] = {
    FILTER_RANGE_PARAMS,
    { "points", PARAM_INTEGER, 1, 10000, .help = "cut each series into so many slices" },
    { "rows", PARAM_INTEGER, 1, 3000, .help = "list at most so many requests, and batches" },
    { 0 },
};

int chart_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    struct range range;
    int r = filter_range(params, &range, error);

    if (r >= 0)
        r = workload_load(&workload, session, error);
    if (r < 0)
        return r;

    int64_t end_ns = clamp(workload->duration_ns, 1, TIME_MAX);
    int64_t from_ns = clamp(range.from_ns, 0, end_ns - 1);
    int64_t to_ns = clamp(range.to_ns, from_ns + 1, end_ns);
    json_auto_t *answer =
        json_pack("{s:f, s:f}", "from_s", seconds(from_ns), "to_s", seconds(to_ns));
    struct chart chart = {
        .session = session,
        .workload = workload,
        .from_ns = from_ns,
        .to_ns = to_ns,
        .points = params_integer(params, "points", POINTS_USUAL),
        .rows = params_integer(params, "rows", ROWS_USUAL),
        .answer = answer,
    };

    r = answer ? 0 : error_no_memory(error);
    r = r ?: chart_add_series(&chart, error);
    r = r ?: chart_add_requests(&chart, error);
    r = r ?: chart_add_batches(&chart, error);
    r = r ?: workload_check(workload, error);
    if (r >= 0)
        *ret = TAKE(answer);
    return r;
}

int chart_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    json_auto_t *chart = NULL;
    int r = chart_build(session, params, &chart, error);

    if (r >= 0 && json_dumpf(chart, out, JSON_COMPACT | JSON_PRECISION) < 0)
        return error_set(error, -EIO, "write_failed", "cannot write the output: %m");
    return r;
}
