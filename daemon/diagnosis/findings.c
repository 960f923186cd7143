#include "diagnosis/findings.h"

#include "diagnosis/verdicts.h"

static const struct rule *const tables[] = {
    scheduler_rules, request_rules, step_rules, host_rules, device_rules,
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

static const char *ask(struct inquiry *inquiry)
{
    enum need needs = inquiry->rule->needs;

    if (needs & NEEDS_REQUESTS && inquiry->replica->stays.count == 0)
        return "the session has no requests";
    if (needs & NEEDS_STEPS && !inquiry->replica->has_steps)
        return "the engine reported no batches";
    return inquiry->rule->check(inquiry);
}

/* `reasons` gets null for a rule that some replica could answer, and otherwise why none could. */
static bool ask_all(struct inquiry *inquiry, json_t *reasons)
{
    VECTOR_FOREACH (replica, &inquiry->scene->replicas) {
        AUTO_FREE double *lost_ns = calloc(replica->slots.count + 1, sizeof(*lost_ns));

        if (!lost_ns)
            return false;
        inquiry->replica = replica;
        inquiry->lost_ns = lost_ns;
        RULES_FOREACH (rule) {
            inquiry->rule = rule;

            const char *reason = ask(inquiry);
            if ((!reason || !json_object_get(reasons, rule->name)) &&
                json_object_set_new(reasons, rule->name,
                                    reason ? json_string(reason) : json_null()) < 0)
                return false;
        }
    }
    return !inquiry->is_out_of_memory;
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

int findings_build_from(struct session *session, const struct workload *workload,
                        const struct gauges *gauges, json_t **ret, struct error *error)
{
    AUTO(scene) scene = NULL;
    CLEANUP(verdicts_clear) struct verdicts verdicts = { 0 };
    json_auto_t *reasons = json_object();
    int r = scene_new(&scene, session, workload, gauges, error);

    if (r < 0)
        return r;

    struct inquiry inquiry = { scene, .verdicts = &verdicts };
    if (!gauges_are_whole(gauges) || !ask_all(&inquiry, reasons))
        return error_no_memory(error);
    *ret = describe(verdicts_describe(&verdicts, scene), reasons);
    return *ret ? 0 : error_no_memory(error);
}

int findings_build(struct session *session, json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(counters) counters = NULL;
    int r = workload_load(&workload, session, error);

    if (r >= 0)
        r = counters_load(&counters, session, error);
    if (r < 0)
        return r;

    AUTO(gauges) gauges = findings_new_gauges(counters);
    if (!gauges)
        return error_no_memory(error);
    r = counters_scan(counters, session, gauges_add_sample, gauges, error);
    return r < 0 ? r : findings_build_from(session, workload, gauges, ret, error);
}
