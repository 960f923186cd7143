#include "analysis/hotspots/hotspots.h"

#include "analysis/describe.h"
#include "analysis/hotspots/ranking.h"
#include "analysis/statistics.h"
#include "base/json.h"
#include "base/text.h"

#define FUNCTIONS_DEFAULT 1000
#define FUNCTIONS_MAX 10000
#define SIDE_FUNCTIONS 300
#define SURE_ERRORS 3
#define BASELINE_PREFIX "baseline_"

static const char *const orders[] = { "self", "total", NULL };

const struct param hotspots_params[] = {
    SELECTION_PARAMS,
    { "sort", PARAM_CHOICE, .choices = orders, .help = "by own time (the default) or total time" },
    { "limit", PARAM_INTEGER, 1, FUNCTIONS_MAX, .help = "list this many functions" },
    { "baseline", PARAM_TEXT, 1, 4096, .help = "give the difference from this session" },
    { "baseline_instance", PARAM_TEXT, 1, 1024, .help = "the difference from this served model" },
    { "baseline_rank", PARAM_INTEGER, 0, INT32_MAX, .help = "the difference from this rank" },
    { "baseline_phase", PARAM_TEXT, 1, 1024, .help = "the difference from this phase" },
    { "baseline_steps", PARAM_LIST, .choices = selection_step_classes,
      .help = "the difference from such steps" },
    { 0 },
};

static bool is_by_total(const json_t *params)
{
    return text_equal(params_text(params, "sort", "self"), "total");
}

static size_t limit_of(const json_t *params)
{
    return (size_t)params_integer(params, "limit", FUNCTIONS_DEFAULT);
}

// clang-format off
static const char notes_sql[] =
    "SELECT 'lost_share', 1 - 1.0 * total(stored) / total(stored + torn + missed + dropped) "
    "FROM stack_receipts UNION ALL "
    "SELECT 'why_empty', CASE WHEN NOT EXISTS (SELECT 1 FROM stack_log) THEN coalesce("
    "  (SELECT " CALLS_TEXT("value") " FROM process_facts WHERE key = 'warning.stacks'), "
    "  'The session has no stacks. They are sampled in engines that run the Python agent "
         "of release 0.2 or later, unless stack_hz is 0.') END";
// clang-format on

static int build_side(struct session *session, const json_t *params, size_t limit, json_t **ret,
                      struct error *error)
{
    json_auto_t *side = NULL, *notes = NULL;
    int r = ranking_build(session, params, is_by_total(params), limit, &side, error)
                ?: rows_pairs(session, notes_sql, 0, &notes, error);

    if (r < 0)
        return r;
    if (json_object_update(side, notes) < 0)
        return error_no_memory(error);
    *ret = TAKE(side);
    return 0;
}

/* The same selection, but for what the parameters baseline_NAME say. */
static json_t *baseline_params(const json_t *params)
{
    json_auto_t *result = params_select(params, hotspots_params);

    for (const struct param *param = hotspots_params; param->name; param++) {
        const char *name = text_after(param->name, BASELINE_PREFIX);
        json_t *value = json_object_get(params, param->name);

        if (name && value && json_object_set(result, name, value) < 0)
            return NULL;
    }
    return TAKE(result);
}

/* Two sides differ in length, so they are compared by the step, or else by the second. */
struct difference {
    json_t *side, *baseline;
    bool is_per_step;
};

/* 0 for a function that this side lacks. */
static double rate(const struct difference *difference, const json_t *side, const json_t *function,
                   const char *field)
{
    double total_ms = number_at(function, "total_ms");

    if (total_ms == 0)
        return 0;
    return number_at(function, field) * (difference->is_per_step
                                             ? number_at(function, "total_ms_per_step") / total_ms
                                             : ratio(1, number_at(side, "duration_s")));
}

static double change(const struct difference *difference, const json_t *now, const json_t *before,
                     const char *field)
{
    return rate(difference, difference->side, now, field) -
           rate(difference, difference->baseline, before, field);
}

static const char *const time_fields[] = { "self_ms",           "total_ms",   "self_ms_per_step",
                                           "total_ms_per_step", "self_share", "total_share" };

/* `function` may be NULL. */
static json_t *times_of(const json_t *function)
{
    json_auto_t *times = json_object();

    for (size_t i = 0; i < LENGTH(time_fields); i++)
        if (json_object_set_new(times, time_fields[i],
                                json_incref(json_object_get(function, time_fields[i]))
                                    ?: json_real(0)) < 0)
            return NULL;
    return TAKE(times);
}

/* Either may be NULL. */
static json_t *describe_pair(const struct difference *difference, const json_t *now,
                             const json_t *before)
{
    double error = hypot(rate(difference, difference->side, now, "self_error_ms"),
                         rate(difference, difference->baseline, before, "self_error_ms"));
    json_auto_t *pair = json_copy((json_t *)(now ?: before)), *times = times_of(now);
    json_auto_t *changes =
        json_pack("{s:o, s:o, s:o, s:o}", "baseline", times_of(before), "self_change",
                  describe_number(change(difference, now, before, "self_ms")), "total_change",
                  describe_number(change(difference, now, before, "total_ms")), "self_change_error",
                  describe_number(error));

    json_object_del(pair, "self_error_ms");
    json_object_del(pair, "states_ms");
    json_object_del(pair, "processes");
    return json_object_update(pair, times) == 0 && json_object_update(pair, changes) == 0
               ? TAKE(pair)
               : NULL;
}

/* The same function wherever it was installed, and whichever line it has moved to. */
static char *key_of(const json_t *function)
{
    return text_format("%s\n%s", json_string_value(json_at(function, "module")),
                       json_string_value(json_at(function, "qualified_name")));
}

static json_t *index_functions(const json_t *side)
{
    json_auto_t *index = json_object();
    json_t *function;
    size_t i;

    json_array_foreach (json_at(side, "functions"), i, function) {
        AUTO_FREE char *key = key_of(function);

        if (!json_object_get(index, key ?: "") && json_object_set(index, key, function) < 0)
            return NULL;
    }
    return TAKE(index);
}

struct pair {
    const json_t *now, *before;
    double size; /* of the change, either way */
    size_t index;
};

typedef VECTOR(struct pair) pairs;

static int compare_pairs(const void *a, const void *b)
{
    const struct pair *x = a, *y = b;

    return ORDER(y->size, x->size) ?: ORDER(x->index, y->index);
}

static bool pair_up(const struct difference *difference, const char *field, pairs *all)
{
    json_auto_t *now = index_functions(difference->side);
    json_auto_t *before = index_functions(difference->baseline), *either = json_copy(now);
    const char *key;
    json_t *unused;

    if (json_object_update_missing(either, before) < 0)
        return false;
    json_object_foreach (either, key, unused) {
        struct pair pair = { json_object_get(now, key), json_object_get(before, key),
                             .index = all->count };

        pair.size = fmax(fabs(change(difference, pair.now, pair.before, field)), 0);
        if (!vector_push(all, pair))
            return false;
    }
    vector_sort(all, compare_pairs);
    return true;
}

/* Turns the side into the answer. */
static bool subtract(const struct difference *difference, const json_t *params)
{
    AUTO_VECTOR pairs all = { 0 };
    json_auto_t *functions = json_array();

    if (!pair_up(difference, is_by_total(params) ? "total_ms" : "self_ms", &all))
        return false;
    VECTOR_FOREACH (pair, &all)
        if (json_array_size(functions) < limit_of(params) &&
            json_array_append_new(functions, describe_pair(difference, pair->now, pair->before)) <
                0)
            return false;

    json_auto_t *update = json_pack("{s:O, s:I, s:s, s:O}", "functions", functions,
                                    "function_count", (json_int_t)all.count, "change_unit",
                                    difference->is_per_step ? "ms_per_step" : "ms_per_s",
                                    "baseline", difference->baseline);
    json_object_del(difference->baseline, "functions");
    return json_object_update(difference->side, update) == 0;
}

/* A side without samples would make all of the other look like a change. */
static int check_side(const json_t *side, const char *name, struct error *error)
{
    if (number_at(side, "time_ms") + number_at(side, "idle_ms") > 0)
        return 0;
    return error_set(
        error, -EINVAL, "no_samples", "there is nothing to compare: %s has no samples. %s", name,
        json_string_value(json_at(side, "why_empty")) ?: "Select more of the session.");
}

int hotspots_compare(struct session *baseline, struct session *session, const json_t *params,
                     json_t **ret, struct error *error)
{
    json_auto_t *side = NULL, *before = NULL, *other_params = baseline_params(params);
    int r = other_params ? 0 : error_no_memory(error);

    r = r ?: build_side(session, params, FUNCTIONS_MAX, &side, error);
    r = r ?: check_side(side, "the selection", error);
    r = r ?: build_side(baseline, other_params, FUNCTIONS_MAX, &before, error);
    r = r ?: check_side(before, "the baseline", error);
    if (r < 0)
        return r;

    struct difference difference = {
        side, before, number_at(side, "steps") > 0 && number_at(before, "steps") > 0
    };
    if (!subtract(&difference, params))
        return error_no_memory(error);
    *ret = TAKE(side);
    return 0;
}

int hotspots_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    for (const struct param *param = hotspots_params; param->name; param++)
        if (text_after(param->name, BASELINE_PREFIX) && json_object_get(params, param->name))
            return hotspots_compare(session, session, params, ret, error);
    return build_side(session, params, limit_of(params), ret, error);
}

int hotspots_read_side(struct session *session, const json_t *params, json_t **ret,
                       struct error *error)
{
    json_auto_t *own = params_select(params, hotspots_params);
    int64_t has_stacks = false;
    int r = own ? rows_integer(session, "SELECT 1 FROM stack_log", &has_stacks, error)
                : error_no_memory(error);

    return r < 0 || !has_stacks ? MIN(r, 0) : build_side(session, own, SIDE_FUNCTIONS, ret, error);
}

json_t *hotspots_changes(const json_t *baseline, const json_t *side)
{
    json_auto_t *now = json_copy((json_t *)side), *before = json_copy((json_t *)baseline);
    json_auto_t *changes = json_array();
    struct difference difference = {
        now, before, number_at(now, "steps") > 0 && number_at(before, "steps") > 0
    };
    json_t *function;
    size_t i;

    if (number_at(now, "time_ms") == 0 || number_at(before, "time_ms") == 0)
        return TAKE(changes);
    if (!subtract(&difference, NULL))
        return NULL;
    json_array_foreach (json_at(now, "functions"), i, function)
        if (fabs(number_at(function, "self_change")) >
                SURE_ERRORS * number_at(function, "self_change_error") &&
            (json_object_set(function, "unit", json_at(now, "change_unit")) < 0 ||
             json_array_append(changes, function) < 0))
            return NULL;
    return TAKE(changes);
}
