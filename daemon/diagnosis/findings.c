#include "diagnosis/findings.h"

#include "base/text.h"
#include "diagnosis/verdicts.h"

static const struct rule *const tables[] = {
    scheduler_rules, request_rules, step_rules,     host_rules,
    device_rules,    node_rules,    operator_rules,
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

    VECTOR_FOREACH (verdict, &inquiry->verdicts->all)
        if (verdict->replica == inquiry->replica &&
            text_equal(verdict->rule->name, inquiry->rule->name))
            return CHECKED;
    if (needs & NEEDS_REQUESTS && inquiry->replica->stays.count == 0)
        return "the session has no requests";
    if (needs & NEEDS_STEPS && !inquiry->replica->has_steps)
        return "the engine reported no batches";
    return inquiry->rule->check(inquiry);
}

/* A rule has null if it was checked anywhere; otherwise the reason of each of its rows. */
static bool note_reason(json_t *reasons, const struct inquiry *inquiry, const char *reason)
{
    const char *name = inquiry->rule->name;
    const json_t *known = json_object_get(reasons, name);

    if (reason && (json_is_null(known) || inquiry->replica != inquiry->scene->replicas.items))
        return true;
    if (reason && known && strstr(json_string_value(known), reason))
        return true;
    return json_object_set_new(reasons, name,
                               !reason ? json_null()
                               : known
                                   ? json_sprintf("%s, and %s", json_string_value(known), reason)
                                   : json_string(reason)) == 0;
}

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
            if (!note_reason(reasons, inquiry, ask(inquiry)))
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

int findings_build_from(struct preparation *preparation, const struct gauges *gauges, json_t **ret,
                        struct error *error)
{
    struct scene *scene;
    CLEANUP(verdicts_clear) struct verdicts verdicts = { 0 };
    json_auto_t *reasons = json_object();
    int r = preparation_finish(preparation, &scene, error);

    if (r < 0)
        return r;
    scene->gauges = gauges;

    struct inquiry inquiry = { scene, .verdicts = &verdicts, .error = error };
    if (!gauges_are_whole(gauges) || !ask_all(&inquiry, reasons))
        return error_no_memory(error);
    if (inquiry.failure < 0)
        return inquiry.failure;
    *ret = describe(verdicts_describe(&verdicts, scene), reasons);
    return *ret ? 0 : error_no_memory(error);
}

int findings_build(struct session *session, UNUSED const json_t *params, json_t **ret,
                   struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(counters) counters = NULL;
    int r = workload_load(&workload, session, error);

    if (r >= 0)
        r = counters_load(&counters, session, error);
    if (r < 0)
        return r;

    AUTO(preparation) preparation = preparation_begin(session, workload);
    AUTO(gauges) gauges = findings_new_gauges(counters);
    if (!preparation || !gauges)
        return error_no_memory(error);
    r = counters_scan(counters, session, gauges_add_sample, gauges, error);
    return r < 0 ? r : findings_build_from(preparation, gauges, ret, error);
}
