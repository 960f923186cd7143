#include "analysis/diagnosis/findings.h"

#include "analysis/diagnosis/verdicts.h"
#include "base/text.h"

static const struct rule *const tables[] = {
    scheduler_rules, request_rules, step_rules, host_rules,
    device_rules,    link_rules,    node_rules, operator_rules,
};

#define RULES_FOREACH(rule)                                    \
    for (size_t table_ = 0; table_ < LENGTH(tables); table_++) \
        for (const struct rule *rule = tables[table_]; rule->name; rule++)

static bool is_read(const char *metric)
{
    RULES_FOREACH (rule)
        if (words_have(rule->metrics, metric))
            return true;
    return false;
}

struct gauges *findings_new_gauges(const struct counters *counters)
{
    return gauges_new(counters, is_read);
}

static const char *ask(struct evaluation *evaluation)
{
    enum need needs = evaluation->rule->needs;

    VECTOR_FOREACH (verdict, &evaluation->verdicts->all)
        if (verdict->replica == evaluation->replica &&
            text_equal(verdict->rule->name, evaluation->rule->name))
            return CHECKED;
    if (needs & NEEDS_REQUESTS && evaluation->replica->timelines.count == 0)
        return "the session has no requests";
    if (needs & NEEDS_STEPS && !evaluation->replica->has_steps)
        return "the engine reported no batches";
    return evaluation->rule->check(evaluation);
}

/* A rule has null if it was checked anywhere; otherwise the reason of each of its rows. */
static bool note_reason(json_t *reasons, const struct evaluation *evaluation, const char *reason)
{
    const char *name = evaluation->rule->name;
    const json_t *known = json_object_get(reasons, name);

    if (reason &&
        (json_is_null(known) || evaluation->replica != evaluation->deployment->replicas.items))
        return true;
    if (reason && known && strstr(json_string_value(known), reason))
        return true;
    return json_object_set_new(reasons, name,
                               !reason ? json_null()
                               : known
                                   ? json_sprintf("%s, and %s", json_string_value(known), reason)
                                   : json_string(reason)) == 0;
}

static bool ask_all(struct evaluation *evaluation, struct deployment *deployment, json_t *reasons)
{
    VECTOR_FOREACH (replica, &deployment->replicas) {
        if (!deployment_load_steps(deployment, replica))
            return false;

        AUTO_FREE double *lost_ns = calloc(replica->steps.count + 1, sizeof(*lost_ns));
        if (!lost_ns)
            return false;
        evaluation->replica = replica;
        evaluation->lost_ns = lost_ns;
        RULES_FOREACH (rule) {
            evaluation->rule = rule;
            if (!note_reason(reasons, evaluation, ask(evaluation)))
                return false;
        }
    }
    return !evaluation->is_out_of_memory;
}

/* Takes `findings`. */
static json_t *describe(json_t *findings, json_t *reasons)
{
    json_auto_t *result =
        json_pack("{s:o, s:[], s:[]}", "findings", findings, "checked", "not_checked");
    const char *name;
    json_t *reason;

    json_object_foreach (reasons, name, reason) {
        bool is_checked = json_is_null(reason);
        json_t *entry = is_checked ? json_string(name)
                                   : json_pack("{s:s, s:O}", "rule", name, "reason", reason);

        if (json_array_append_new(json_object_get(result, is_checked ? "checked" : "not_checked"),
                                  entry) < 0)
            return NULL;
    }
    return TAKE(result);
}

int findings_build_from(struct preparation *preparation, const struct gauges *gauges, json_t **ret,
                        struct error *error)
{
    struct deployment *deployment;
    CLEANUP(verdicts_clear) struct verdicts verdicts = { 0 };
    json_auto_t *reasons = json_object();
    int r = preparation_finish(preparation, &deployment, error);

    if (r < 0)
        return r;
    deployment->gauges = gauges;

    struct evaluation evaluation = { deployment, .verdicts = &verdicts, .error = error };
    if (!gauges_are_whole(gauges) || !ask_all(&evaluation, deployment, reasons))
        return error_no_memory(error);
    if (evaluation.failure < 0)
        return evaluation.failure;
    r = workload_check(deployment->workload, error);
    if (r < 0)
        return r;
    *ret = describe(verdicts_describe(&verdicts, deployment), reasons);
    return *ret ? 0 : error_no_memory(error);
}

int findings_build(struct session *session, UNUSED const json_t *params, json_t **ret,
                   struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(counters) counters = NULL;
    AUTO(preparation) preparation = NULL;
    int r = preparation_begin(&preparation, &workload, session, error);

    if (r >= 0)
        r = counters_load(&counters, session, error);
    if (r < 0)
        return r;

    AUTO(gauges) gauges = findings_new_gauges(counters);
    if (!gauges)
        return error_no_memory(error);
    r = counters_scan(counters, session, gauges_add_sample, gauges, error);
    return r < 0 ? r : findings_build_from(preparation, gauges, ret, error);
}
