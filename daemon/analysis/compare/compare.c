#include "analysis/compare/compare.h"

#include <sys/param.h>

#include "analysis/compare/caveats.h"
#include "analysis/compare/kernel_changes.h"
#include "analysis/compare/why.h"
#include "analysis/filter.h"
#include "analysis/hotspots/hotspots.h"
#include "analysis/statistics.h"
#include "base/json.h"
#include "base/text.h"

#define CLASS_STEPS_MIN 3

const struct param compare_params[] = {
    FILTER_PART_PARAMS,
    { "baseline_phase", PARAM_TEXT, 1, 1024,
      .help = "the phase of A, if that is another than B's" },
    { 0 },
};

json_t *compare_baseline_params(const json_t *params)
{
    json_auto_t *own = params ? json_deep_copy(params) : json_object();
    json_t *phase = json_object_get(own, "baseline_phase");

    return phase && json_object_set(own, "phase", phase) < 0 ? NULL : TAKE(own);
}

int compared_side_add(struct compared_side *side, struct session *session, const json_t *params,
                      struct error *error)
{
    if (side->count == COMPARE_RUNS_MAX)
        return error_set(error, -EINVAL, "invalid_parameter", "a side may have up to %d runs",
                         COMPARE_RUNS_MAX);
    for (size_t i = 0; i < side->count; i++) /* it would pass for a rerun that agrees */
        if (text_equal(json_text_at(side->runs[i].summary, "session/id"), session->id))
            return error_set(error, -EINVAL, "invalid_parameter",
                             "session %s is given twice on one side", session->id);
    return compared_run_read(&side->runs[side->count++], session, params, error);
}

void compared_side_clear(struct compared_side *side)
{
    for (size_t i = 0; i < side->count; i++)
        compared_run_clear(&side->runs[i]);
}

struct difference compare_figure(const struct compared_side *a, const struct compared_side *b,
                                 run_figure *figure, const void *context)
{
    struct estimate estimates[2][COMPARE_RUNS_MAX] = { 0 };
    const struct compared_side *sides[] = { a, b };

    for (size_t side = 0; side < LENGTH(sides); side++)
        for (size_t i = 0; i < sides[side]->count; i++) {
            estimates[side][i] = figure(&sides[side]->runs[i], context);
            estimates[side][i].started_ns = sides[side]->runs[i].started_ns;
        }
    return difference_between(estimates[0], a->count, estimates[1], b->count);
}

static struct estimate metric_figure(const struct compared_run *run, const void *metric)
{
    return run->estimates[*(const int *)metric];
}

struct difference compare_metric(const struct compared_side *a, const struct compared_side *b,
                                 int metric)
{
    struct difference difference = compare_figure(a, b, metric_figure, &metric);

    if (caveats_mean_unlike(a, b, &compared_metrics[metric]))
        return (
            struct difference){ difference.a, difference.b, NAN, NAN, NAN, { { .mean = NAN } } };
    return difference;
}

static const char *verdict(const struct difference *difference, int sign)
{
    if (!sign || isnan(difference->low))
        return NULL;
    if (difference->low <= 0 && difference->high >= 0)
        return "within noise";
    return sign * difference->change > 0 ? "worse" : "better";
}

json_t *compare_describe(const char *name, struct difference difference, int sign)
{
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:s?}", "metric", name, "a",
                     json_number_or_null(difference.a), "b", json_number_or_null(difference.b),
                     "change_pct", json_number_or_null(100 * difference.change), "low_pct",
                     json_number_or_null(100 * difference.low), "high_pct",
                     json_number_or_null(100 * difference.high), "verdict",
                     verdict(&difference, sign));
}

static void add_row(json_t *rows, const char *name, struct difference difference, int sign)
{
    if (!isnan(difference.a) || !isnan(difference.b))
        json_array_append_new(rows, compare_describe(name, difference, sign));
}

/* The sizes of step that every run has, each weighted as it is in all runs together. */
struct size_mix {
    bool is_decode;
    double weights[STEP_SIZE_CLASSES];
};

static const struct step_times *times_of(const struct compared_run *run, const struct size_mix *mix)
{
    return mix->is_decode ? &run->decode : &run->prefill;
}

static void mix_in(struct size_mix *mix, const struct compared_side *side)
{
    for (size_t i = 0; i < side->count; i++)
        for (int size = 0; size < STEP_SIZE_CLASSES; size++) {
            double count = times_of(&side->runs[i], mix)->count[size];

            mix->weights[size] += count >= CLASS_STEPS_MIN ? count : NAN;
        }
}

static struct estimate step_figure(const struct compared_run *run, const void *context)
{
    const struct size_mix *mix = context;
    const struct step_times *times = times_of(run, mix);
    double ms = 0, weight = 0;

    for (int size = 0; size < STEP_SIZE_CLASSES; size++)
        if (mix->weights[size] > 0) {
            ms += mix->weights[size] * times->ms[size] / times->count[size];
            weight += mix->weights[size];
        }
    return (struct estimate){ ratio(ms, weight), NAN, compared_run_host_effect(run) };
}

static json_t *describe_metrics(const struct compared_side *a, const struct compared_side *b)
{
    json_t *rows = json_array();

    for (int i = 0; compared_metrics[i].name; i++)
        add_row(rows, compared_metrics[i].name, compare_metric(a, b, i), compared_metrics[i].sign);
    for (int is_decode = 0; is_decode < 2; is_decode++) {
        struct size_mix mix = { is_decode };

        mix_in(&mix, a);
        mix_in(&mix, b);
        add_row(rows, is_decode ? "at_equal_size.decode_step_ms" : "at_equal_size.prefill_step_ms",
                compare_figure(a, b, step_figure, &mix), 1);
    }
    return rows;
}

struct kernel_choice {
    enum kernel_phase phase;
    enum kernel_group group;
};

static struct estimate share_figure(const struct compared_run *run, const void *context)
{
    const struct kernel_choice *choice = context;
    const struct kernel_times *times = &run->kernels[choice->phase];

    return (struct estimate){ 100 * ratio(times->ms[choice->group], times->total_ms), NAN };
}

static struct estimate per_step_figure(const struct compared_run *run, const void *context)
{
    const struct kernel_choice *choice = context;
    const struct kernel_times *times = &run->kernels[choice->phase];

    return (struct estimate){ ratio(times->ms[choice->group], (double)times->steps), NAN };
}

static struct estimate per_token_figure(const struct compared_run *run, const void *context)
{
    const struct kernel_choice *choice = context;
    const struct kernel_times *times = &run->kernels[choice->phase];

    return (struct estimate){ 1000 * ratio(times->ms[choice->group], (double)times->tokens), NAN };
}

static struct estimate per_rank_figure(const struct compared_run *run, const void *context)
{
    const struct kernel_choice *choice = context;
    const struct kernel_times *times = &run->kernels[choice->phase];

    return (struct estimate){ ratio(times->ms[choice->group], (double)times->ranks), NAN };
}

static void add_kernel_rows(json_t *rows, const struct compared_side *a,
                            const struct compared_side *b, struct kernel_choice choice)
{
    static const char *const prefixes[KERNEL_PHASE_COUNT] = { "", "prefill.", "decode." };
    static const struct {
        const char *name;
        run_figure *figure;
        int sign;
    } figures[] = {
        { "share_pct", share_figure, 0 },
        { "ms_per_step", per_step_figure, 1 },
        { "ms_per_rank", per_rank_figure, 0 }, /* a longer capture is not a worse one */
        { "us_per_token", per_token_figure, 1 },
    };
    char name[64];

    for (size_t i = 0; i < LENGTH(figures); i++) {
        snprintf(name, sizeof(name), "%s%s.%s", prefixes[choice.phase],
                 kernel_group_name(choice.group), figures[i].name);
        add_row(rows, name, compare_figure(a, b, figures[i].figure, &choice), figures[i].sign);
    }
}

static json_t *describe_operators(const struct compared_side *a, const struct compared_side *b)
{
    json_t *rows = json_array();

    for (enum kernel_phase phase = 0; phase < KERNEL_PHASE_COUNT; phase++)
        for (enum kernel_group group = 0; group < KERNEL_GROUP_COUNT; group++)
            add_kernel_rows(rows, a, b, (struct kernel_choice){ phase, group });
    return rows;
}

static json_t *judge(const struct compared_side *a, const struct compared_side *b,
                     const struct gate *gate, double confidence, const struct caveats *caveats,
                     enum gate_result *worst)
{
    const struct compared_metric *metric = &compared_metrics[gate->metric];
    struct difference difference = difference_at(compare_metric(a, b, gate->metric), confidence);
    json_t *row = compare_describe(metric->name, difference, metric->sign);
    const char *doubt = caveats_mean_unlike(a, b, metric)
                            ? "it does not mean the same in all runs: see the warnings"
                            : caveats_doubt(caveats, metric);
    enum gate_result result = gate_judge(gate, &difference, confidence, doubt, row);

    *worst = MAX(*worst, result);
    return row;
}

static json_t *list_sessions(const struct compared_side *side)
{
    json_t *sessions = json_array();

    for (size_t i = 0; i < side->count; i++)
        json_array_append(sessions, compared_run_at(&side->runs[i], "session"));
    return sessions;
}

json_t *compare_sides(const struct compared_side *a, const struct compared_side *b,
                      const struct gate *gates, size_t gate_count, enum gate_result *ret_result)
{
    json_t *warnings = json_array(), *judged = json_array();
    struct caveats caveats = caveats_find(a, b, warnings);

    *ret_result = GATE_PASS;
    for (size_t i = 0; i < gate_count; i++)
        json_array_append_new(
            judged, judge(a, b, &gates[i], gates_confidence(gate_count), &caveats, ret_result));

    // clang-format off
    json_auto_t *comparison = json_pack(
        "{s:n, s:s?, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "conclusion",
        "result", gate_count ? gate_result_names[*ret_result] : NULL,
        "gates", judged,
        "a", list_sessions(a),
        "b", list_sessions(b),
        "why", why_describe(a, b),
        "metrics", describe_metrics(a, b),
        "operators", describe_operators(a, b),
        "kernels", kernel_changes_describe(a, b, false),
        "shapes", kernel_changes_describe(a, b, true),
        "functions", hotspots_changes(a->runs->functions, b->runs->functions),
        "changes", caveats_list_changes(a, b),
        "warnings", warnings);
    // clang-format on
    if ((a->runs->is_part || b->runs->is_part) && json_array_size(json_at(comparison, "operators")))
        json_array_append_new(warnings,
                              json_string("The operators are those of the whole sessions."));
    return why_conclude(comparison, a, b) < 0 ? NULL : TAKE(comparison);
}
