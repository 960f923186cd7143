#include "analysis/compare/gate.h"

#include <string.h>

#include "base/json.h"

int gate_parse(struct gate *ret, const char *text, struct error *error)
{
    const char *colon = strrchr(text, ':');
    AUTO_FREE char *name = strndup(text, colon ? (size_t)(colon - text) : strlen(text));
    char *end = NULL;

    ret->limit_pct = colon ? strtod(colon + 1, &end) : NAN;
    if (!end || end == colon + 1 || end[*end == '%'] || !isfinite(ret->limit_pct) ||
        ret->limit_pct < 0)
        return error_set(error, -EINVAL, "usage",
                         "a gate is METRIC:PERCENT, such as ttft_ms.p50:10, not '%s'", text);
    ret->metric = name ? compared_metric_find(name) : -1;
    if (ret->metric < 0 || !compared_metrics[ret->metric].sign)
        return error_set(
            error, -EINVAL, "usage",
            "'%s' cannot be gated; give ttft_ms, tpot_ms, itl_ms, frontend_ms, pickup_ms, queue_ms "
            "or e2e_ms with .mean, .p50, .p90 or .p99, or a throughput, step time or energy as "
            "compare prints it",
            name);
    return 0;
}

/* Bonferroni's. A gate can err at only one end of its interval, so two need no correction. */
double gates_confidence(size_t count)
{
    return 1 - (1 - CONFIDENCE) / fmax((double)count / 2, 1);
}

/* Whether there would be a verdict, had the host been as busy on one side as on the other. */
static bool is_host_in_the_way(struct difference difference, int sign, double limit,
                               double confidence)
{
    difference.sides[0].host_effect = difference.sides[1].host_effect = 0;
    difference = difference_at(difference, confidence);
    return difference_gate(&difference, sign, limit) != GATE_INCONCLUSIVE;
}

static json_t *advise(const struct difference *difference, size_t runs, bool is_the_host)
{
    bool is_lone = difference->sides[0].runs == 1 || difference->sides[1].runs == 1;

    if (runs > COMPARE_RUNS_MAX)
        return json_sprintf("noise could explain it, and it would take %s %zu runs a side; a side "
                            "may have %d, so make the runs longer or the host quieter",
                            runs < RUNS_NEEDED_MAX ? "about" : "over", runs, COMPARE_RUNS_MAX);
    if (is_the_host)
        return json_sprintf("a busy host could explain it; about %zu runs a side on a quiet one "
                            "would settle it",
                            runs);
    if (!is_lone)
        return json_sprintf(
            "noise could explain it; about %zu runs a side, in turns, would settle it", runs);
    return json_sprintf("%s; it takes %zu runs a side or more to settle it",
                        isnan(difference->low) ? "too few requests or runs for an interval"
                                               : "one run cannot show how much reruns differ",
                        runs);
}

static const char *why_no_change(const struct difference *difference)
{
    if (isnan(difference->a) || isnan(difference->b))
        return "a side has no value for it";
    return difference->a == 0 || difference->b == 0 ? "it is 0 in a run, so there is no ratio"
                                                    : NULL;
}

enum gate_result gate_judge(const struct gate *gate, const struct difference *difference,
                            double confidence, const char *doubt, json_t *row)
{
    int sign = compared_metrics[gate->metric].sign;
    double limit = gate->limit_pct / 100;
    enum gate_result result = doubt ? GATE_INCONCLUSIVE : difference_gate(difference, sign, limit);
    const char *obstacle = result == GATE_INCONCLUSIVE ? doubt ?: why_no_change(difference) : NULL;
    json_t *reason = json_text_or_null(obstacle), *runs_needed = json_null();

    if (result == GATE_INCONCLUSIVE && !obstacle) {
        size_t runs = difference_runs_needed(difference, sign, limit, confidence);

        reason = advise(difference, runs, is_host_in_the_way(*difference, sign, limit, confidence));
        runs_needed = json_integer((json_int_t)runs);
    }
    json_object_update_new(row, json_pack("{s:f, s:f, s:s, s:o, s:o}", "limit_pct", gate->limit_pct,
                                          "confidence_pct", 100 * confidence, "result",
                                          gate_result_names[result], "reason", reason,
                                          "runs_needed", runs_needed));
    return result;
}
