#include "analysis/diagnosis/verdicts.h"

#include "analysis/describe.h"
#include "base/text.h"

/* A root must account for this much of a finding's cost to stand for it. */
#define EXPLAINED_SHARE 0.5

static const char *const severity_names[] = {
    [SEVERITY_INFO] = "info",
    [SEVERITY_WARNING] = "warning",
    [SEVERITY_CRITICAL] = "critical",
};

void verdicts_clear(struct verdicts *verdicts)
{
    VECTOR_FOREACH (verdict, &verdicts->all) {
        json_decref(verdict->title);
        json_decref(verdict->evidence);
        json_decref(verdict->advice);
    }
    vector_clear(&verdicts->all);
}

bool words_have(const char *words, const char *word)
{
    size_t size = strlen(word);

    for (const char *at = words; at && size > 0 && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[size] == ' ' || at[size] == '\0'))
            return true;
    return false;
}

static bool names_another(const struct verdict *a, const struct verdict *b, const char *key)
{
    const json_t *one = json_object_get(a->evidence, key),
                 *other = json_object_get(b->evidence, key);

    return one && other && !json_is_null(one) && !json_is_null(other) && !json_equal(one, other);
}

/* What a whole replica suffers, such as its queue, may be any of its nodes' doing. */
static bool blames_another_node(const struct verdict *root, const struct verdict *effect)
{
    return !words_have(SLOWS_ALL, effect->rule->name) && names_another(root, effect, "node");
}

static bool explains(const struct verdict *root, const struct verdict *effect)
{
    const struct cost *cause = &root->cost, *symptom = &effect->cost;
    double explained_ms =
        fmin(cause->running_ms, symptom->running_ms) + fmin(cause->queue_ms, symptom->queue_ms);

    return root->replica == effect->replica && !names_another(root, effect, "device") &&
           !names_another(root, effect, "rank") && !blames_another_node(root, effect) &&
           words_have(root->rule->explains, effect->rule->name) &&
           cause->start_ns <= symptom->end_ns && symptom->start_ns <= cause->end_ns &&
           explained_ms >= EXPLAINED_SHARE * cost_ms(symptom);
}

static const struct verdict *deepest_root(const struct verdict *verdict)
{
    while (verdict->root)
        verdict = verdict->root;
    return verdict;
}

/* The verdicts are in order of cost, so each effect goes to the costliest that explains it. */
static void find_roots(struct verdicts *verdicts)
{
    VECTOR_FOREACH (effect, &verdicts->all)
        VECTOR_FOREACH (root, &verdicts->all)
            if (!effect->root && deepest_root(root) != effect && explains(root, effect))
                effect->root = root;
}

static json_t *describe_ms(double time_ms)
{
    return describe_number(round(time_ms * 1000) / 1000);
}

/* The same cause in several replicas of an instance is one finding, told by the costliest. */
static bool is_same_cause(const struct verdict *a, const struct verdict *b)
{
    return !a->root && !b->root && a->rule == b->rule && replica_is_sibling(a->replica, b->replica);
}

struct finding {
    const struct verdict *verdict;
    enum severity severity;
    struct cost cost;
    int64_t replicas;
    json_t *effects;
};

static bool gather(struct finding *finding, const struct verdicts *verdicts)
{
    VECTOR_FOREACH (other, &verdicts->all) {
        if (!is_same_cause(deepest_root(other), finding->verdict))
            continue;
        finding->severity = MAX(finding->severity, other->severity);
        if (!other->root) {
            int64_t requests = finding->cost.requests + other->cost.requests;

            cost_merge(&finding->cost, other->cost);
            finding->cost.requests = requests;
            finding->replicas++;
        } else if (json_array_append_new(finding->effects,
                                         json_pack("{s:s, s:O, s:o}", "rule", other->rule->name,
                                                   "title", other->title, "cost_ms",
                                                   describe_ms(cost_ms(&other->cost)))) < 0) {
            return false;
        }
    }
    return true;
}

static double instance_request_ms(const struct deployment *deployment, const struct replica *one)
{
    double sum = 0;

    VECTOR_FOREACH (replica, &deployment->replicas)
        sum += replica_is_sibling(replica, one) ? replica->request_ms : 0;
    return sum;
}

static json_t *describe_finding(const struct verdicts *verdicts, const struct verdict *verdict,
                                const struct deployment *deployment)
{
    const struct replica *replica = verdict->replica;
    json_auto_t *effects = json_array();
    struct finding finding = { verdict, .effects = effects };
    const struct cost *cost = &finding.cost;
    json_t *evidence = verdict->evidence;

    if (!gather(&finding, verdicts) ||
        (finding.replicas > 1 &&
         json_object_set_new(evidence, "replicas", json_integer(finding.replicas)) < 0) ||
        json_object_set_new(evidence, "queue_cost_ms", describe_ms(cost->queue_ms)) < 0 ||
        json_object_set(evidence, "effects", effects) < 0)
        return NULL;
    // clang-format off
    return json_pack("{s:s, s:s, s:O, s:o, s:o, s:o, s:s?, s:f, s:f, s:O, s:o}",
                     "rule", verdict->rule->name,
                     "severity", severity_names[finding.severity],
                     "title", verdict->title,
                     "cost_ms", describe_ms(cost_ms(cost)),
                     "share", describe_number(ratio(cost_ms(cost), instance_request_ms(deployment, replica))),
                     "requests", describe_count(replica->timelines.count ? (double)cost->requests : NAN),
                     "instance", deployment_instance_name(deployment, replica->instance),
                     "start_s", seconds(cost->start_ns),
                     "end_s", seconds(cost->end_ns),
                     "evidence", evidence,
                     "advice", advice_write(json_string_value(verdict->advice), verdict->rule->remedies, replica));
    // clang-format on
}

static int compare_costs(const void *a, const void *b)
{
    const struct verdict *left = a, *right = b;

    return ORDER(cost_ms(&right->cost), cost_ms(&left->cost))
               ?: strcmp(left->rule->name, right->rule->name) ?: ORDER(left->replica, right->replica);
}

/* Takes `finding`. Negative without memory. */
static int insert_by_cost(json_t *findings, json_t *finding)
{
    double cost = json_number_value(json_object_get(finding, "cost_ms"));
    size_t place = json_array_size(findings);

    while (place > 0 && json_number_value(
                            json_object_get(json_array_get(findings, place - 1), "cost_ms")) < cost)
        place--;
    return json_array_insert_new(findings, place, finding);
}

json_t *verdicts_describe(struct verdicts *verdicts, const struct deployment *deployment)
{
    json_auto_t *findings = json_array();

    vector_sort(&verdicts->all, compare_costs);
    find_roots(verdicts);
    VECTOR_FOREACH (verdict, &verdicts->all) {
        bool is_told = verdict->root;

        for (const struct verdict *other = verdicts->all.items; other < verdict; other++)
            is_told |= is_same_cause(other, verdict);
        if (!is_told &&
            insert_by_cost(findings, describe_finding(verdicts, verdict, deployment)) < 0)
            return NULL;
    }
    return TAKE(findings);
}
