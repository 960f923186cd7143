#include "analysis/plan/forecast.h"

#include "analysis/describe.h"
#include "base/json.h"

#define RUNS 19 /* a further one then falls between their extremes in 90 % of cases */
#define USUAL_RUNS 5
#define LARGE_LOAD 20000 /* requests. Past it, chance evens out within one replay */

/* The normal distribution's twentieths, in an order that leaves the first three a fair sample. */
static const double deviations[RUNS] = {
    0,      -LUCK_AT_EDGE, LUCK_AT_EDGE, 0.126, -0.126, 0.253, -0.253, 0.385, -0.385, 0.524,
    -0.524, 0.674,         -0.674,       0.842, -0.842, 1.036, -1.036, 1.282, -1.282,
};

json_t *forecast_describe(const struct request_figures *requests,
                          const struct throughput *throughput)
{
    // clang-format off
    return json_pack("{s:o, s:o, s:o, s:o}",
                     "ttft_ms", describe_distribution(&requests->ttft_ms),
                     "tpot_ms", describe_distribution(&requests->tpot_ms),
                     "e2e_ms", describe_distribution(&requests->e2e_ms),
                     "throughput", describe_throughput(throughput));
    // clang-format on
}

/* Gives an item of the same two-level object as `forecast_describe()`, by `path`. */
typedef json_t *figure_maker(const void *context, const char *path);

static json_t *map_figures(const json_t *shape, figure_maker *make, const void *context)
{
    json_auto_t *result = json_deep_copy(shape);
    const char *group_name, *name;
    json_t *group, *value;
    char path[128];

    json_object_foreach (result, group_name, group)
        json_object_foreach (group, name, value) {
            snprintf(path, sizeof(path), "%s/%s", group_name, name);
            if (json_object_set_new(group, name, make(context, path)) < 0)
                return NULL;
        }
    return TAKE(result);
}

struct pick {
    const json_t *runs, *errors;
    int side; /* -1 for the lowest, 0 for the median, 1 for the highest */
};

static json_t *pick_figure(const void *context, const char *path)
{
    const struct pick *pick = context;
    size_t count = json_array_size(pick->runs);
    const json_t *first = json_at(json_array_get(pick->runs, 0), path);
    double values[RUNS], off = number_at(pick->errors, path);
    struct tally all = { 0 };

    if (!json_is_real(first))
        return first ? json_deep_copy(first) : json_null();
    for (size_t i = 0; i < count; i++)
        tally_add(&all, values[i] = number_at(json_array_get(pick->runs, i), path));
    if (!pick->side)
        return describe_number(select_lower_median(values, count));
    /* Where the replay erred one way, the truth may lie as far the other way. */
    return describe_number(pick->side < 0 ? all.min / (1 + fmax(off, 0))
                                          : all.max * (1 + fmax(-off, 0)));
}

static json_t *pick_figures(const json_t *runs, const json_t *errors, int side)
{
    return map_figures(json_array_get(runs, 0), pick_figure, &(struct pick){ runs, errors, side });
}

static bool needs_few_runs(const struct service *service, const struct scenario *scenario)
{
    return service->is_hurried ||
           (scenario->offered.requests ?: service->load.calls.count) > LARGE_LOAD;
}

static int add_run(json_t *runs, const struct service *service, const struct scenario *scenario,
                   double deviation, struct replayed *ret, struct error *error)
{
    int r = replay(service, scenario, (struct luck){ deviation, deviation, json_array_size(runs) },
                   ret, error);

    if (r >= 0 &&
        json_array_append_new(runs, forecast_describe(&ret->requests, &ret->throughput)) < 0)
        return error_no_memory(error);
    return r;
}

int forecast_usual(const struct service *service, const struct scenario *scenario, json_t **ret,
                   struct error *error)
{
    json_auto_t *runs = json_array();
    int r = 0;

    for (int i = 0; r >= 0 && i < (needs_few_runs(service, scenario) ? 1 : USUAL_RUNS); i++)
        r = add_run(runs, service, scenario, 0, &(struct replayed){ 0 }, error);
    return r < 0 || (*ret = pick_figures(runs, NULL, 0)) ? r : error_no_memory(error);
}

int forecast_with_interval(const struct service *service, const struct scenario *scenario,
                           const json_t *errors, json_t **ret, struct replayed *ret_middle,
                           struct error *error)
{
    json_auto_t *runs = json_array();
    struct scenario redrawn = *scenario;
    int r = 0;

    redrawn.offered.redraws_gaps = service->load.is_live; /* a load tester repeats its arrivals */
    for (int i = 0; r >= 0 && i < (needs_few_runs(service, scenario) ? 3 : RUNS); i++)
        r = add_run(runs, service, &redrawn, deviations[i],
                    i ? &(struct replayed){ 0 } : ret_middle, error);
    if (r < 0)
        return r;

    json_auto_t *figures = pick_figures(runs, NULL, 0);
    if (json_object_set_new(figures, "interval",
                            json_pack("{s:f, s:o, s:o}", "confidence", FORECAST_CONFIDENCE, "low",
                                      pick_figures(runs, errors, -1), "high",
                                      pick_figures(runs, errors, 1))) < 0)
        return error_no_memory(error);
    *ret = TAKE(figures);
    return 0;
}

static json_t *error_of_figure(const void *context, const char *path)
{
    const json_t *const *pair = (const json_t *const *)context;

    return describe_number(ratio(number_at(pair[1], path), number_at(pair[0], path)) - 1);
}

json_t *forecast_errors(const json_t *measured, const json_t *replayed)
{
    return map_figures(measured, error_of_figure,
                       (const void *)(const json_t *[]){ measured, replayed });
}
