#include "compare/caveats.h"

#include <math.h>

#include "base/params.h"
#include "base/text.h"

#define WORKLOAD_TOLERANCE 0.10
#define HIT_RATE_TOLERANCE 0.10
#define UNFINISHED_TOLERANCE 0.02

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

static void check_receipts(const struct compared_side *side, const char *level, json_t *warnings)
{
    for (const struct compared_run *run = side->runs; run < side->runs + side->count; run++) {
        const char *id = text(run, "session.id");
        double missing =
            number(run, "receipt.events.produced") - number(run, "receipt.events.stored");

        if (missing != 0)
            json_array_append_new(
                warnings, json_sprintf("the receipt of %s is not clean: %.0f events are missing",
                                       id, missing));
        if (!text_equal(text(run, "session.state"), "complete"))
            json_array_append_new(warnings, json_sprintf("the receipt of %s is not clean: it is %s",
                                                         id, text(run, "session.state")));
        if (!text_equal(text(run, "session.level"), level))
            json_array_append_new(
                warnings,
                json_sprintf(
                    "%s was recorded at level %s and A at %s, which costs the engine differently",
                    id, text(run, "session.level"), level));
    }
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

bool caveats_find(const struct compared_side *a, const struct compared_side *b, json_t *warnings)
{
    check_workloads(a, b, warnings);
    check_receipts(a, text(a->runs, "session.level"), warnings);
    check_receipts(b, text(a->runs, "session.level"), warnings);

    bool is_unsafe = json_array_size(warnings) > 0;
    if (a->count == 1 || b->count == 1)
        json_array_append_new(
            warnings, json_string("with one run on a side, the intervals leave out how much reruns "
                                  "differ; give three or more, joined by commas"));
    if (json_is_true(compared_run_at(a->runs, "energy.simulated")) ||
        json_is_true(compared_run_at(b->runs, "energy.simulated")))
        json_array_append_new(warnings, json_string("energy is from simulated devices"));
    pass_on_warnings(a, warnings);
    pass_on_warnings(b, warnings);
    return is_unsafe;
}

json_t *caveats_list_changes(const struct compared_side *a, const struct compared_side *b)
{
    json_t *before = a->runs[0].facts, *after = b->runs[0].facts, *changes = json_array(), *value;
    json_auto_t *either = json_copy(before);
    const char *key;

    json_object_update(either, after);
    json_object_foreach (either, key, value)
        if (!json_equal(json_object_get(before, key), json_object_get(after, key)))
            json_array_append_new(changes, json_pack("{s:s, s:O?, s:O?}", "what", key, "a",
                                                     json_object_get(before, key), "b",
                                                     json_object_get(after, key)));
    return changes;
}
