#include "analysis/diagnosis/verdicts.h"

#include "analysis/describe.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

/* A root must account for this much of a finding's cost to stand for it. */
#define EXPLAINED_SHARE 0.5

static const char *const severity_names[] = {
    [SEVERITY_INFO] = "info",
    [SEVERITY_WARNING] = "warning",
    [SEVERITY_CRITICAL] = "critical",
};

void verdicts_drop(struct verdicts *verdicts, size_t first, size_t end)
{
    struct verdict *all = verdicts->all.items;

    for (size_t i = first; i < end; i++) {
        json_decref(all[i].title);
        json_decref(all[i].evidence);
        json_decref(all[i].advice);
    }
    for (size_t i = end; i < verdicts->all.count; i++)
        all[first + i - end] = all[i];
    verdicts->all.count -= end - first;
}

void verdicts_clear(struct verdicts *verdicts)
{
    verdicts_drop(verdicts, 0, verdicts->all.count);
    vector_clear(&verdicts->all);
}

bool verdicts_warn(const struct verdicts *verdicts, size_t first)
{
    for (size_t i = first; i < verdicts->all.count; i++)
        if (verdicts->all.items[i].severity > SEVERITY_INFO)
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
    return !text_has_word(SLOWS_ALL, effect->rule->name) && names_another(root, effect, "node");
}

static bool explains(const struct verdict *root, const struct verdict *effect)
{
    const struct cost *cause = &root->cost, *symptom = &effect->cost;
    double explained_ms =
        fmin(cause->running_ms, symptom->running_ms) + fmin(cause->queue_ms, symptom->queue_ms);

    /* A lack of CPU costs much of any step, so only the ledger shows whether it caused that loss.
     */
    if (effect->stands_alone &&
        (root->rule->cause == CAUSE_CPU_CONTENTION || root->rule->cause == CAUSE_CPU_THROTTLED))
        return false;
    return root->replica == effect->replica &&
           (root->phase == effect->phase || root->phase == SCOPE_ANY ||
            effect->phase == SCOPE_ANY) &&
           !names_another(root, effect, "device") && !names_another(root, effect, "rank") &&
           !blames_another_node(root, effect) &&
           text_has_word(root->rule->explains, effect->rule->name) &&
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

/* The same cause in several replicas or stretches of an instance is one finding. */
static bool is_same_cause(const struct verdict *a, const struct verdict *b)
{
    return a->rule == b->rule && replica_is_sibling(a->replica, b->replica);
}

/* What is told: the verdicts of one phase, or of all. */
struct selection {
    const struct verdicts *verdicts;
    const struct deployment *deployment;
    int phase;
};

static bool is_selected(const struct selection *selection, const struct verdict *verdict)
{
    if (selection->phase == SCOPE_ANY || verdict->phase == selection->phase)
        return true;

    const struct phase *phase = &selection->deployment->workload->phases.items[selection->phase];
    return verdict->phase == SCOPE_ANY && verdict->cost.start_ns < phase->end_ns &&
           verdict->cost.end_ns > phase->start_ns;
}

struct finding {
    const struct verdict *verdict; /* the costliest, which tells it */
    enum severity severity;
    struct cost cost;
    bool has_replica[WORKLOAD_SCHEDULERS_MAX], has_phase[WORKLOAD_MARKS_MAX + 1];
    json_t *effects;
};

/* An effect in several stretches is listed once, with its whole cost. */
static int add_effect(json_t *effects, const struct verdict *effect)
{
    json_t *listed;
    size_t i;

    json_array_foreach (effects, i, listed)
        if (text_equal(json_string_value(json_at(listed, "rule")), effect->rule->name))
            return json_object_set_new(
                listed, "cost_ms",
                describe_ms(number_at(listed, "cost_ms") + cost_ms(&effect->cost)));
    listed = json_pack("{s:s, s:o}", "rule", effect->rule->name, "cost_ms",
                       describe_ms(cost_ms(&effect->cost)));
    return sentences_set(listed, "title", effect->title) | json_array_append_new(effects, listed);
}

static bool gather(struct finding *finding, const struct selection *selection)
{
    VECTOR_FOREACH (other, &selection->verdicts->all) {
        if (!is_selected(selection, other) || !is_same_cause(deepest_root(other), finding->verdict))
            continue;
        finding->severity = MAX(finding->severity, other->severity);
        if (other->root) {
            if (add_effect(finding->effects, other) < 0)
                return false;
            continue;
        }
        cost_add(&finding->cost, other->cost);
        finding->has_replica[other->replica - selection->deployment->replicas.items] = true;
        if (other->phase != SCOPE_ANY)
            finding->has_phase[other->phase] = true;
    }
    return true;
}

static json_t *describe_phases(const struct finding *finding, const struct workload *workload)
{
    json_auto_t *names = json_array();

    for (size_t i = 0; i < workload->phases.count; i++)
        if (finding->has_phase[i] && workload->phases.items[i].name &&
            json_array_append_new(names, json_string(workload->phases.items[i].name)) < 0)
            return NULL;
    return TAKE(names);
}

static json_t *describe_evidence(const struct finding *finding)
{
    json_auto_t *evidence = json_copy(finding->verdict->evidence);
    json_int_t replicas = 0;

    for (size_t i = 0; i < LENGTH(finding->has_replica); i++)
        replicas += finding->has_replica[i];
    if ((replicas > 1 && json_object_set_new(evidence, "replicas", json_integer(replicas)) < 0) ||
        json_object_set_new(evidence, "queue_cost_ms", describe_ms(finding->cost.queue_ms)) < 0 ||
        json_object_set(evidence, "effects", finding->effects) < 0)
        return NULL;
    return TAKE(evidence);
}

static double instance_request_ms(const struct deployment *deployment, const struct replica *one)
{
    double sum = 0;

    VECTOR_FOREACH (replica, &deployment->replicas)
        sum += replica_is_sibling(replica, one) ? replica->request_ms : 0;
    return sum;
}

static json_t *describe_finding(const struct selection *selection, const struct verdict *verdict)
{
    const struct deployment *deployment = selection->deployment;
    const struct replica *replica = verdict->replica;
    json_auto_t *effects = json_array();
    json_auto_t *advice = verdict->is_advice_whole
                              ? json_pack("[O]", verdict->advice)
                              : advice_write(verdict->advice, verdict->rule->remedies, replica);
    struct finding finding = { verdict, .effects = effects };
    const struct cost *cost = &finding.cost;

    if (!gather(&finding, selection))
        return NULL;
    // clang-format off
    json_auto_t *object = json_pack(
        "{s:s, s:s, s:n, s:o, s:o, s:o, s:s?, s:o, s:f, s:f, s:o}",
        "rule", verdict->rule->name,
        "severity", severity_names[finding.severity],
        "title",
        "cost_ms", describe_ms(cost_ms(cost)),
        "share", describe_number(ratio(cost_ms(cost), instance_request_ms(deployment, replica))),
        "requests", describe_count(replica->timelines.count ? (double)cost->requests : NAN),
        "instance", deployment_instance_name(deployment, replica->instance),
        "phases", describe_phases(&finding, deployment->workload),
        "start_s", seconds(cost->start_ns),
        "end_s", seconds(cost->end_ns),
        "evidence", describe_evidence(&finding));
    // clang-format on
    if (sentences_set(object, "advice", advice) < 0 ||
        sentences_set(object, "title", verdict->title) < 0)
        return NULL;
    return TAKE(object);
}

static int compare_costs(const void *a, const void *b)
{
    const struct verdict *left = a, *right = b;

    return ORDER(cost_ms(&right->cost), cost_ms(&left->cost))
               ?: strcmp(left->rule->name, right->rule->name) ?: ORDER(left->replica, right->replica);
}

void verdicts_rank(struct verdicts *verdicts)
{
    vector_sort(&verdicts->all, compare_costs);
    find_roots(verdicts);
}

static bool is_note(const json_t *finding)
{
    return text_equal(json_string_value(json_at(finding, "severity")),
                      severity_names[SEVERITY_INFO]);
}

static bool ranks_above(const json_t *a, const json_t *b)
{
    return is_note(a) != is_note(b) ? is_note(b)
                                    : number_at(a, "cost_ms") > number_at(b, "cost_ms");
}

/* Takes `finding`. Negative without memory. */
static int insert_by_rank(json_t *findings, json_t *finding)
{
    size_t place = json_array_size(findings);

    while (finding && place > 0 && ranks_above(finding, json_array_get(findings, place - 1)))
        place--;
    return json_array_insert_new(findings, place, finding);
}

json_t *verdicts_describe(const struct verdicts *verdicts, const struct deployment *deployment,
                          int phase)
{
    struct selection selection = { verdicts, deployment, phase };
    AUTO_VECTOR VECTOR(const struct verdict *) told = { 0 };
    json_auto_t *findings = json_array();

    VECTOR_FOREACH (verdict, &verdicts->all) {
        bool is_told = verdict->root || !is_selected(&selection, verdict);

        VECTOR_FOREACH (other, &told)
            is_told |= is_same_cause(*other, verdict);
        if (!is_told && (!vector_push(&told, verdict) ||
                         insert_by_rank(findings, describe_finding(&selection, verdict)) < 0))
            return NULL;
    }
    return TAKE(findings);
}
