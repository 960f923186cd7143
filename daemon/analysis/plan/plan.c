#include "analysis/plan/plan.h"

#include "analysis/describe.h"
#include "analysis/plan/capacity.h"
#include "analysis/plan/forecast.h"
#include "analysis/plan/service.h"
#include "base/json.h"
#include "base/text.h"

#define REPLICAS_MAX 256
#define CLIENTS_MAX 10000
#define TURNS_MIN 4      /* requests for each client */
#define UNSEEN_NOTED 0.1 /* of the time */

const struct param plan_params[] = {
    { "set", PARAM_PAIRS, 1, 60, .help = "change this setting, by the engine's name for it" },
    { "rate", PARAM_NUMBER, 1e-3, 1e6, .help = "offer so many requests a second" },
    { "concurrency", PARAM_INTEGER, 1, CLIENTS_MAX, .help = "keep so many requests in flight" },
    { "replicas", PARAM_INTEGER, 1, REPLICAS_MAX, .help = "serve with so many replicas" },
    { "ttft_limit", PARAM_DURATION, 1e-6, 86400, .help = "find the capacity within this TTFT" },
    { "tpot_limit", PARAM_DURATION, 1e-6, 86400, .help = "find the capacity within this TPOT" },
    { "percentile", PARAM_CHOICE, .choices = percentile_names,
      .help = "that the limits apply to; p99 unless told" },
    { "optimize", PARAM_BOOLEAN, .help = "find the settings with the most capacity" },
    { "phase", PARAM_TEXT, 1, 1024,
      .help = "replay the load after this mark; the busiest unless told" },
    FILTER_INSTANCE_PARAM,
    { 0 },
};

struct planner {
    struct session *session;
    const json_t *params;
    struct workload *workload;
    struct throughput part;
    struct objective objective;
    struct service service;
    struct scenario scenario;
    json_t *answer;
    struct error *error;
};

static void planner_clear(struct planner *planner)
{
    workload_free(planner->workload);
    service_clear(&planner->service);
    json_decref(planner->answer);
}

/* Takes `value`. */
static int answer(struct planner *planner, const char *name, json_t *value)
{
    return json_object_set_new(planner->answer, name, value) < 0 ? error_no_memory(planner->error)
                                                                 : 0;
}

static bool has_limits(const struct planner *planner)
{
    return !isnan(planner->objective.limits.ttft_ms) || !isnan(planner->objective.limits.tpot_ms);
}

static int read_objective(struct planner *planner)
{
    const json_t *params = planner->params;
    struct objective *objective = &planner->objective;

    *objective = (struct objective){ { 1000 * params_number(params, "ttft_limit", NAN),
                                       1000 * params_number(params, "tpot_limit", NAN) },
                                     .wanted_per_s = params_number(params, "rate", NAN) };
    while (!text_equal(percentile_names[objective->percentile],
                       params_text(params, "percentile", "p99")))
        objective->percentile++;
    if (json_object_get(params, "rate") && json_object_get(params, "concurrency"))
        return error_set(planner->error, -EINVAL, "invalid_parameter",
                         "a load has a rate or a concurrency; give one of them");
    return 0;
}

static double requests_per_s(const struct throughput *throughput)
{
    return throughput_rate(throughput, throughput->work.requests);
}

static int choose_instance(struct planner *planner, int *ret)
{
    const struct workload *workload = planner->workload;
    char names[300] = "";
    int64_t id;
    int r = filter_instance(planner->session, planner->params, &id, planner->error), serving = 0;

    *ret = r > 0 ? (int)rows_find(&workload->instances, id) : -1;
    for (size_t i = 0; r == 0 && i < workload->instances.count; i++)
        if (workload->instances.items[i].last_token_ns != TIME_UNKNOWN) {
            text_append(names, sizeof(names), ", ", "%s", workload->instances.items[i].name);
            *ret = (int)i;
            serving++;
        }
    if (serving > 1)
        return error_set(planner->error, -EINVAL, "invalid_parameter",
                         "a plan is for one instance; name one of %s", names);
    if (r >= 0 && *ret < 0)
        return error_cannot_tell(planner->error, "the session has no requests to replay");
    return MIN(r, 0);
}

static int choose_scope(struct planner *planner, struct scope *ret)
{
    const struct workload *workload = planner->workload;
    struct scope scope = SCOPE_WHOLE;
    struct range phase;
    double busiest = 0;
    int r = choose_instance(planner, &scope.instance)
                ?: filter_part(planner->session, planner->params, &phase, planner->error);

    if (r < 0)
        return r;
    if (!range_is_all(phase))
        scope.phase = workload_phase_at(workload, phase.from_ns);
    for (int i = 0;
         range_is_all(phase) && workload->phases.count > 1 && i < (int)workload->phases.count;
         i++) {
        struct throughput each = throughput_count(workload, (struct scope){ scope.instance, i });

        if (requests_per_s(&each) > busiest) {
            busiest = requests_per_s(&each);
            scope.phase = i;
        }
    }
    *ret = scope;
    return 0;
}

/* A sweep has measured the answer too. */
static int add_best_phase(struct planner *planner)
{
    const struct workload *workload = planner->workload;
    double best = 0;
    int r = 0;

    for (int i = 1; r >= 0 && has_limits(planner) && i < (int)workload->phases.count; i++) {
        struct scope scope = { planner->part.scope.instance, i };
        struct throughput throughput = throughput_count(workload, scope);
        struct request_figures figures;

        if (!request_figures_compute(&figures, workload, scope, LIMITS_NONE))
            return error_no_memory(planner->error);
        if (!figures.ttft_ms.count || objective_broken(&planner->objective, &figures) ||
            !(requests_per_s(&throughput) > best))
            continue;
        best = requests_per_s(&throughput);
        r = answer(planner, "best_phase",
                   json_pack("{s:s?, s:o}", "name", workload->phases.items[i].name,
                             "requests_per_s", describe_number(best)));
    }
    return r;
}

static int add_measured(struct planner *planner)
{
    const struct workload *workload = planner->workload;
    json_auto_t *measured = NULL;
    struct scope scope;
    int r = choose_scope(planner, &scope);

    if (r >= 0)
        r = service_measure(&planner->part, &measured, planner->session, workload, scope,
                            planner->error);
    if (r < 0)
        return r;

    const char *phase = scope.phase == SCOPE_ANY ? NULL : workload->phases.items[scope.phase].name;
    planner->objective.measured_per_s = requests_per_s(&planner->part);
    return answer(planner, "instance", json_string(workload->instances.items[scope.instance].name))
               ?: answer(planner, "phase", json_text_or_null(phase))
               ?: answer(planner, "measured", json_incref(measured))
               ?: add_best_phase(planner);
}

static struct offered_load read_offered_load(const struct planner *planner)
{
    struct offered_load offered = { params_number(planner->params, "rate", 0),
                                    (int32_t)params_integer(planner->params, "concurrency", 0) };

    if (offered.requests_per_s || offered.clients)
        offered.requests =
            MAX(planner->service.load.sample.count, (size_t)offered.clients * TURNS_MIN);
    return offered;
}

static int read_scenario(struct planner *planner)
{
    const struct service *service = &planner->service;
    struct engine *engine = &planner->scenario.engine;
    json_t *changes = json_object_get(planner->params, "set"), *value;
    const char *name;
    int r = 0;

    planner->scenario = (struct scenario){ service->engine, read_offered_load(planner) };
    engine->replicas = (int32_t)params_integer(planner->params, "replicas", engine->replicas);
    json_object_foreach (changes, name, value)
        r = r
                ?: engine_set(engine, service->settings, name, json_string_value(value),
                              planner->error);
    if (r < 0 || !changes)
        return r;
    return engine_check(engine, &service->load, planner->error)
               ?: engine_check_room(engine, &service->engine, planner->error);
}

static int add_replayed(struct planner *planner)
{
    const struct service *service = &planner->service;
    const json_t *measured = json_at(planner->answer, "measured");
    json_auto_t *replayed = NULL, *errors = NULL;
    int verdict = service_verify(service, measured, &replayed, &errors, planner->error);

    if (!errors)
        return verdict;
    // clang-format off
    json_t *basis = json_pack("{s:s, s:o, s:i, s:o, s:I, s:o}",
                              "scheduler", service->engine.model->name,
                              "settings", engine_describe(&service->engine, NULL),
                              "replicas", service->engine.replicas,
                              "concurrency", json_count_or_null(service->load.clients ?: -1),
                              "requests", (json_int_t)service->load.calls.count,
                              "same_steps", describe_number(service->same_steps));
    // clang-format on
    return answer(planner, "basis", basis)
               ?: answer(planner, "replayed", json_incref(replayed))
               ?: answer(planner, "replay_error", json_incref(errors))
               ?: verdict;
}

/* Says what the figures rest on where the session has no such steps, or refuses them. */
static int weigh_unseen(struct planner *planner, const struct replayed *run)
{
    const struct timing *timing = planner->service.timing;

    if (run->without_graph > WITHOUT_GRAPH_MAX)
        return error_cannot_tell(planner->error,
                                 "decodes of up to %.0f requests would have no captured graph, and "
                                 "the session has none without one; record a load with that many",
                                 run->most_decodes);
    if (run->unseen <= UNSEEN_NOTED || json_at(planner->answer, "to_narrow"))
        return 0;
    return answer(planner, "to_narrow",
                  json_sprintf("%.0f %% of the time would go to steps of sizes that the session "
                               "seldom or never had, which widens the interval. Its steps had up "
                               "to %.0f decoding requests and %.0f prompt tokens. To narrow it, "
                               "record a load that rises from 1 to %.0f requests at a time, with "
                               "up to %.0f prompt tokens in a step.",
                               100 * run->unseen, timing->most_decodes, timing->most_prefill_tokens,
                               run->most_decodes, run->most_prefill_tokens));
}

static int add_predicted(struct planner *planner)
{
    json_auto_t *predicted = NULL;
    struct replayed middle;

    return forecast_with_interval(&planner->service, &planner->scenario,
                                  json_at(planner->answer, "replay_error"), &predicted, &middle, planner->error)
               ?: weigh_unseen(planner, &middle)
               ?: answer(planner, "changes", engine_describe(&planner->scenario.engine, &planner->service.engine))
               ?: answer(planner, "predicted", json_incref(predicted));
}

static int find_capacity(struct planner *planner, const struct engine *engine, json_t **ret)
{
    struct replayed at_limit;

    return capacity_describe(&planner->service, engine, &planner->objective, ret, &at_limit,
                             planner->error)
               ?: weigh_unseen(planner, &at_limit);
}

static int add_capacity(struct planner *planner)
{
    json_auto_t *capacity = NULL;

    return find_capacity(planner, &planner->scenario.engine, &capacity)
               ?: answer(planner, "capacity", json_incref(capacity));
}

static int add_optimized(struct planner *planner)
{
    struct engine best = planner->scenario.engine;
    const struct engine *recorded = &planner->service.engine;
    json_auto_t *capacity = NULL;
    int r = capacity_optimize(&planner->service, &best, &planner->objective, planner->error)
                ?: find_capacity(planner, &best, &capacity);

    return r
               ?: answer(planner, "optimized",
                         json_pack("{s:o, s:o, s:O}", "settings", engine_describe(&best, recorded),
                                   "flags", engine_flags(&best, recorded), "capacity", capacity));
}

static bool asks_for_change(const json_t *params)
{
    return json_object_get(params, "set") || json_object_get(params, "rate") ||
           json_object_get(params, "concurrency") || json_object_get(params, "replicas");
}

static int plan(struct planner *planner)
{
    bool optimizes = params_flag(planner->params, "optimize", false);
    int r = read_objective(planner)
                ?: workload_load(&planner->workload, planner->session, planner->error)
                ?: add_measured(planner)
                ?: service_learn(&planner->service, planner->session, planner->workload, &planner->part, planner->error)
                ?: read_scenario(planner)
                ?: add_replayed(planner);

    if (r >= 0 && asks_for_change(planner->params))
        r = add_predicted(planner);
    if (r >= 0 && (has_limits(planner) || optimizes))
        r = add_capacity(planner);
    if (r >= 0 && optimizes)
        r = add_optimized(planner);
    return r ?: workload_check(planner->workload, planner->error);
}

int plan_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    static const char *const fields[] = { "instance",   "phase",     "basis",        "measured",
                                          "best_phase", "replayed",  "replay_error", "cannot_tell",
                                          "changes",    "predicted", "capacity",     "optimized",
                                          "to_narrow" };
    CLEANUP(planner_clear)
    struct planner planner = { session, params, .answer = json_object(), .error = error };
    size_t first_prediction = 8;
    int r = 0;

    for (size_t i = 0; i < LENGTH(fields); i++)
        r = r ?: answer(&planner, fields[i], json_null());
    r = r ?: plan(&planner);
    if (r == -ENOTSUP) {
        r = answer(&planner, "cannot_tell", json_string(error->message));
        for (size_t i = first_prediction; i < LENGTH(fields); i++)
            r = r ?: answer(&planner, fields[i], json_null());
    }
    *ret = r < 0 ? NULL : TAKE(planner.answer);
    return r;
}
