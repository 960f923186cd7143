#include "analysis/compare/caveats.h"

#include <math.h>

#include "base/params.h"
#include "base/text.h"

#define WORKLOAD_TOLERANCE 0.10
#define HIT_RATE_TOLERANCE 0.10
#define UNFINISHED_TOLERANCE 0.02
#define CPU_WAIT_TOLERANCE 0.02

static double number(const struct compared_run *run, const char *path)
{
    return json_number_value(compared_run_at(run, path));
}

static const char *text(const struct compared_run *run, const char *path)
{
    return json_string_value(compared_run_at(run, path)) ?: "";
}

static struct difference named(const struct compared_side *a, const struct compared_side *b,
                               const char *name)
{
    return compare_metric(a, b, compared_metric_find(name));
}

/* A's runs, then B's. */
static const struct compared_run *run_of_either(const struct compared_side *a,
                                                const struct compared_side *b, size_t index)
{
    return index < a->count ? &a->runs[index] : &b->runs[index - a->count];
}

/* Beyond the tolerance, and beyond chance where that is known. */
static bool differs(struct difference difference)
{
    return fabs(difference.change) > WORKLOAD_TOLERANCE &&
           !(difference.low < 0 && difference.high > 0);
}

static double mean_over_runs(const struct compared_side *side,
                             double (*figure)(const struct compared_run *run))
{
    double mean = 0;

    for (size_t i = 0; i < side->count; i++)
        mean += figure(&side->runs[i]) / (double)side->count;
    return mean;
}

static double hit_rate(const struct compared_run *run)
{
    return number(run, "prefix_cache.hit_rate");
}

static double unfinished_share(const struct compared_run *run)
{
    double lost = number(run, "requests.aborted") + number(run, "requests.failed");

    return lost / fmax(lost + number(run, "requests.finished"), 1);
}

static double cpu_wait(const struct compared_run *run)
{
    return run->losses.cpu_wait;
}

static void check_hosts(const struct compared_side *a, const struct compared_side *b,
                        json_t *warnings)
{
    double a_wait = mean_over_runs(a, cpu_wait), b_wait = mean_over_runs(b, cpu_wait);

    if (fabs(a_wait - b_wait) > CPU_WAIT_TOLERANCE)
        json_array_append_new(
            warnings,
            json_sprintf("the engine waited for a CPU for %.0f %% of A's time and %.0f %% "
                         "of B's; the intervals allow for what that could explain",
                         100 * a_wait, 100 * b_wait));
}

static void check_workloads(const struct compared_side *a, const struct compared_side *b,
                            json_t *warnings)
{
    static const char *const lengths[][2] = { { "workload.input_tokens", "prompts" },
                                              { "workload.output_tokens", "replies" } };
    struct difference gap = named(a, b, "workload.arrival_gap_ms"),
                      peak = named(a, b, "workload.peak_in_flight");
    double a_hits = mean_over_runs(a, hit_rate), b_hits = mean_over_runs(b, hit_rate);
    double a_lost = mean_over_runs(a, unfinished_share),
           b_lost = mean_over_runs(b, unfinished_share);

    for (size_t i = 0; i < LENGTH(lengths); i++) {
        struct difference length = named(a, b, lengths[i][0]);

        if (differs(length))
            json_array_append_new(
                warnings,
                json_sprintf("the workloads differ: %s have %.0f tokens in A and %.0f in B",
                             lengths[i][1], length.a, length.b));
    }

    /* A tester holds its rate or its concurrency, and a slower server changes the other. */
    if (differs(gap) && fabs(peak.change) > WORKLOAD_TOLERANCE)
        json_array_append_new(warnings,
                              json_sprintf("the workloads differ: A has %.3g requests a second and "
                                           "up to %.0f at once, B %.3g and %.0f",
                                           1000 / gap.a, peak.a, 1000 / gap.b, peak.b));
    if (fabs(a_hits - b_hits) > HIT_RATE_TOLERANCE)
        json_array_append_new(warnings, json_sprintf("the workloads differ: the prefix cache had "
                                                     "%.0f %% of A's input and %.0f %% of B's",
                                                     100 * a_hits, 100 * b_hits));
    if (fabs(a_lost - b_lost) > UNFINISHED_TOLERANCE)
        json_array_append_new(
            warnings,
            json_sprintf("%.1f %% of A's requests were aborted or failed, and %.1f %% of B's",
                         100 * a_lost, 100 * b_lost));
}

static void check_levels(const struct compared_side *side, const char *level, json_t *warnings)
{
    for (const struct compared_run *run = side->runs; run < side->runs + side->count; run++)
        if (!text_equal(text(run, "session.level"), level))
            json_array_append_new(
                warnings,
                json_sprintf(
                    "%s was recorded at level %s and A at %s, which costs the engine differently",
                    text(run, "session.id"), text(run, "session.level"), level));
}

#define NOT_CLEAN "the receipt of %s is not clean: "

static void check_receipt(const struct compared_run *run, json_t *warnings)
{
    const char *id = text(run, "session.id");
    double missing = number(run, "receipt.events.produced") - number(run, "receipt.events.stored");
    const json_t *loss;
    size_t i;

    if (missing != 0)
        json_array_append_new(warnings,
                              json_sprintf(NOT_CLEAN "%.0f events are missing", id, missing));
    if (text(run, "receipt.ended_early")[0])
        json_array_append_new(warnings, json_sprintf(NOT_CLEAN "it ended early", id));
    json_array_foreach (run->losses.events, i, loss)
        json_array_append_new(
            warnings,
            json_sprintf(NOT_CLEAN "%s", id, json_string_value(json_object_get(loss, "what"))));
}

static void check_receipts(const struct compared_side *side, struct caveats *caveats,
                           json_t *warnings)
{
    for (const struct compared_run *run = side->runs; run < side->runs + side->count; run++) {
        size_t before = json_array_size(warnings);

        check_receipt(run, warnings);
        caveats->is_incomplete |= json_array_size(warnings) > before;
        if (run->losses.lacks_power && json_is_number(compared_run_at(run, "energy.joules"))) {
            caveats->lacks_power = true;
            json_array_append_new(warnings,
                                  json_sprintf("the energy of %s lacks samples of a device's power",
                                               text(run, "session.id")));
        }
    }
}

/* Whether some runs have a value at `path`, and others none. */
static bool only_some_have(const struct compared_side *a, const struct compared_side *b,
                           const char *path)
{
    size_t count = 0;

    for (size_t i = 0; i < a->count + b->count; i++)
        count += json_is_number(compared_run_at(run_of_either(a, b, i), path));
    return count > 0 && count < a->count + b->count;
}

bool caveats_mean_unlike(const struct compared_side *a, const struct compared_side *b,
                         const struct compared_metric *metric)
{
    return (metric->sample == SAMPLE_PICKUP || metric->sample == SAMPLE_QUEUE) &&
           (only_some_have(a, b, "frontend_ms.mean") || only_some_have(a, b, "pickup_ms.mean"));
}

static void pass_on_warnings(const struct compared_side *side, json_t *warnings)
{
    for (const struct compared_run *run = side->runs; run < side->runs + side->count; run++) {
        json_t *own = compared_run_at(run, "receipt.warnings");

        for (size_t i = 0; i < json_array_size(own); i++)
            json_array_append_new(warnings,
                                  json_sprintf("%s: %s", text(run, "session.id"),
                                               json_string_value(json_array_get(own, i))));
    }
}

struct caveats caveats_find(const struct compared_side *a, const struct compared_side *b,
                            json_t *warnings)
{
    struct caveats caveats = { 0 };

    check_workloads(a, b, warnings);
    check_levels(a, text(a->runs, "session.level"), warnings);
    check_levels(b, text(a->runs, "session.level"), warnings);
    caveats.is_confounded = json_array_size(warnings) > 0;
    check_receipts(a, &caveats, warnings);
    check_receipts(b, &caveats, warnings);
    check_hosts(a, b, warnings);
    if (caveats_mean_unlike(a, b, &compared_metrics[compared_metric_find("queue_ms.mean")]))
        json_array_append_new(
            warnings,
            json_string("only some runs report frontend_ms and pickup_ms apart from "
                        "queue_ms, so the parts are not compared; ttft_ms holds them all"));

    if (a->count == 1 || b->count == 1)
        json_array_append_new(
            warnings,
            json_sprintf("one run cannot show how much reruns differ, so the intervals assume %.0f "
                         "%% or more; three or more runs a side, joined by commas, measure it",
                         100 * ASSUMED_RERUN_SPREAD));
    if (json_is_true(compared_run_at(a->runs, "energy.simulated")) ||
        json_is_true(compared_run_at(b->runs, "energy.simulated")))
        json_array_append_new(warnings, json_string("energy is from simulated devices"));
    if (json_is_true(compared_run_at(a->runs, "efficiency.simulated")) ||
        json_is_true(compared_run_at(b->runs, "efficiency.simulated")))
        json_array_append_new(warnings, json_string("efficiency is against simulated devices"));
    pass_on_warnings(a, warnings);
    pass_on_warnings(b, warnings);
    return caveats;
}

const char *caveats_doubt(const struct caveats *caveats, const struct compared_metric *metric)
{
    if (caveats->is_incomplete)
        return "a session ended early or lost events: see the warnings, and record it again";
    if (caveats->lacks_power && text_after(metric->name, "energy."))
        return "a session lacks samples of a device's power: see the warnings";
    return caveats->is_confounded ? "something else could explain it: see the warnings" : NULL;
}

/* The values that a side's runs have for a fact, as the keys of an object. "" stands for none. */
static json_t *values_of(const struct compared_side *side, const char *key)
{
    json_t *values = json_object();

    for (size_t i = 0; i < side->count; i++)
        json_object_set_new(values,
                            json_string_value(json_object_get(side->runs[i].facts, key)) ?: "",
                            json_true());
    return values;
}

static json_t *join_values(json_t *values)
{
    json_t *joined = NULL, *unused;
    const char *value;

    json_object_foreach (values, value, unused) {
        json_auto_t *earlier = joined;

        if (earlier)
            joined =
                json_sprintf("%s / %s", json_string_value(earlier) ?: "-", value[0] ? value : "-");
        else
            joined = value[0] ? json_string(value) : json_null();
    }
    return joined;
}

json_t *caveats_list_changes(const struct compared_side *a, const struct compared_side *b)
{
    json_auto_t *any = json_object();
    json_t *changes = json_array(), *unused;
    const char *key;

    for (size_t i = 0; i < a->count + b->count; i++)
        json_object_update(any, run_of_either(a, b, i)->facts);
    json_object_foreach (any, key, unused) {
        json_auto_t *before = values_of(a, key), *after = values_of(b, key);

        if (!json_equal(before, after))
            json_array_append_new(changes, json_pack("{s:s, s:o, s:o}", "what", key, "a",
                                                     join_values(before), "b", join_values(after)));
    }
    return changes;
}
