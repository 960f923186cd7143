#include "analysis/compare/kernel_changes.h"

#include "analysis/operators.h"
#include "analysis/statistics.h"
#include "base/json.h"
#include "base/text.h"
#include "session/rows.h"

#define READ_MAX 5000 /* of a run's rows in a phase; kernels come before shapes */
#define LISTED_MAX 100

/* Level0 has no types, and there each call of a collective has a name of its own. */
// clang-format off
static const char calls_sql[] =
    OPERATOR_WITH_KINDS ", named AS MATERIALIZED (SELECT coalesce(type_label(type, name), "
    "  iif(name GLOB 'hcom_*__*', substr(name, 1, instr(name, '__')), name)) AS kernel, "
    "  input_shapes, input_types, count, total_ns FROM kinds WHERE activity IS NOT NULL) "
    "SELECT kernel, NULL AS input_shapes, NULL AS input_types, total(count) AS calls, "
    "  total(total_ns) AS ns, 0 FROM named GROUP BY 1 "
    "UNION ALL SELECT kernel, input_shapes, input_types, total(count), total(total_ns), 1 FROM named "
    "  WHERE input_shapes IS NOT NULL GROUP BY 1, 2, 3 ORDER BY 6, 5 DESC LIMIT :top";
// clang-format on

/* A phase is an object, whose keys are the same for the same kernel and shape in every run. */
static bool add_calls(void *phases, enum kernel_phase phase, sqlite3_stmt *row)
{
    AUTO_FREE char *key = text_format("%s\n%s\n%s", row_text(row, 0) ?: "", row_text(row, 1) ?: "",
                                      row_text(row, 2) ?: "");

    return key &&
           json_object_set_new_nocheck(json_array_get(phases, phase), key, row_object(row, 5)) == 0;
}

int kernel_calls_read(json_t **ret, struct session *session, struct error *error)
{
    *ret = json_pack("[{}, {}, {}]");
    return kernel_phases_read(session, calls_sql, READ_MAX, add_calls, *ret, error);
}

struct choice {
    enum kernel_phase phase;
    bool is_per_step; /* else per rank */
    const char *key;
};

static const json_t *calls_of(const struct compared_run *run, const struct choice *choice)
{
    return json_object_get(json_array_get(run->kernel_calls, choice->phase), choice->key);
}

static double sum_of(const struct compared_run *run, const struct choice *choice, const char *name)
{
    return json_number_value(json_object_get(calls_of(run, choice), name));
}

static double units_of(const struct compared_run *run, const struct choice *choice)
{
    const struct kernel_times *times = &run->kernels[choice->phase];

    return (double)(choice->is_per_step ? times->steps : times->ranks);
}

static struct estimate time_figure(const struct compared_run *run, const void *choice)
{
    return (struct estimate){ ratio(sum_of(run, choice, "ns") / 1e3, units_of(run, choice)), NAN };
}

static struct estimate calls_figure(const struct compared_run *run, const void *choice)
{
    return (struct estimate){ ratio(sum_of(run, choice, "calls"), units_of(run, choice)), NAN };
}

static struct estimate call_figure(const struct compared_run *run, const void *choice)
{
    return (struct estimate){ ratio(sum_of(run, choice, "ns") / 1e3, sum_of(run, choice, "calls")),
                              NAN };
}

/*
 * A kernel is judged by its time in a step, since its calls may be of any shape. A shape is judged
 * by its time in a call, and costs what that makes at A's number of calls. NULL unless both have
 * it.
 */
static json_t *describe_change(const struct compared_side *a, const struct compared_side *b,
                               const struct choice *choice, const json_t *names, bool is_by_shape)
{
    struct difference calls = compare_figure(a, b, calls_figure, choice);
    struct difference time = compare_figure(a, b, is_by_shape ? call_figure : time_figure, choice);
    double cost_us = (time.b - time.a) * (is_by_shape ? calls.a : 1);

    if (isnan(cost_us))
        return NULL;

    const char *metric = is_by_shape           ? "us_per_call"
                         : choice->is_per_step ? "us_per_step"
                                               : "us_per_rank";
    json_t *row = compare_describe(metric, time, is_by_shape || choice->is_per_step);
    json_object_update_new(
        row, json_pack("{s:s?, s:O, s:O, s:O, s:o, s:o, s:o}", "phase",
                       kernel_phase_name(choice->phase), "kernel", json_object_get(names, "kernel"),
                       "input_shapes", json_object_get(names, "input_shapes"), "input_types",
                       json_object_get(names, "input_types"), "a_calls",
                       json_number_or_null(calls.a), "b_calls", json_number_or_null(calls.b),
                       "cost_us", json_number_or_null(cost_us)));
    return row;
}

/* Adds the side's keys to `all`. Returns whether each of its runs has steps in that phase. */
static bool gather(json_t *all, const struct compared_side *side, enum kernel_phase phase)
{
    bool has_steps = true;

    for (size_t i = 0; i < side->count; i++) {
        json_t *calls;
        const char *key;

        json_object_foreach (json_array_get(side->runs[i].kernel_calls, phase), key, calls)
            json_object_set_nocheck(all, key, calls);
        has_steps &= side->runs[i].kernels[phase].steps > 0;
    }
    return has_steps;
}

struct ranked_row {
    json_t *row;
    double size;
    size_t place;
};

static int compare_sizes(const void *a, const void *b)
{
    const struct ranked_row *left = a, *right = b;

    return ORDER(right->size, left->size) ?: ORDER(left->place, right->place);
}

/* False if not every run has that phase. */
static bool add_phase(json_t *rows, const struct compared_side *a, const struct compared_side *b,
                      enum kernel_phase phase, bool is_by_shape)
{
    AUTO_VECTOR VECTOR(struct ranked_row) ranked = { 0 };
    json_auto_t *all = json_object();
    struct choice choice = { phase, gather(all, a, phase) };
    json_t *names;

    choice.is_per_step &= gather(all, b, phase);
    if (phase != KERNELS_OF_ALL && !choice.is_per_step)
        return false;
    json_object_foreach (all, choice.key, names) {
        json_t *row = json_is_string(json_object_get(names, "input_shapes")) == is_by_shape
                          ? describe_change(a, b, &choice, names, is_by_shape)
                          : NULL;
        struct ranked_row item = { row, fabs(json_number_value(json_object_get(row, "cost_us"))),
                                   ranked.count };

        if (row && !vector_push(&ranked, item))
            json_decref(row);
    }
    vector_sort(&ranked, compare_sizes);
    for (size_t i = 0; i < ranked.count; i++) {
        if (i < LISTED_MAX)
            json_array_append(rows, ranked.items[i].row);
        json_decref(ranked.items[i].row);
    }
    return true;
}

/* The mix of phases would pass for a change in the kernels, so they stay apart where they can. */
json_t *kernel_changes_describe(const struct compared_side *a, const struct compared_side *b,
                                bool is_by_shape)
{
    json_t *rows = json_array();
    bool has_prefill = add_phase(rows, a, b, KERNELS_OF_PREFILL, is_by_shape);

    if (!add_phase(rows, a, b, KERNELS_OF_DECODE, is_by_shape) && !has_prefill)
        add_phase(rows, a, b, KERNELS_OF_ALL, is_by_shape);
    return rows;
}
