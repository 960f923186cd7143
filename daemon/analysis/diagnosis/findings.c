#include "analysis/diagnosis/findings.h"

#include "analysis/describe.h"
#include "analysis/diagnosis/conclusion.h"
#include "analysis/diagnosis/verdicts.h"
#include "analysis/plan/gain.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

const struct param findings_params[] = { FILTER_PART_PARAMS, { 0 } };

static const struct rule *const tables[] = {
    scheduler_rules, front_rules,  request_rules, step_rules, host_rules,
    cpu_rules,       device_rules, link_rules,    node_rules, operator_rules,
};

#define RULES_FOREACH(rule)                                    \
    for (size_t table_ = 0; table_ < LENGTH(tables); table_++) \
        for (const struct rule *rule = tables[table_]; rule->name; rule++)

struct diagnosis {
    const struct diagnosis_input *input;
    struct deployment *deployment;
    struct verdicts verdicts;
    json_t *reasons;               /* by rule: why it was not checked, or null if it was anywhere */
    const struct stretch *longest; /* of the first replica: it alone gives those reasons */
    json_t *changes;
    struct slowest_tenth tenth;
    struct ledger *ledgers; /* for each phase */
};

static void diagnosis_clear(struct diagnosis *diagnosis)
{
    verdicts_clear(&diagnosis->verdicts);
    json_decref(diagnosis->reasons);
    json_decref(diagnosis->changes);
    free(diagnosis->ledgers);
}

static bool is_read(const char *metric)
{
    RULES_FOREACH (rule)
        if (text_has_word(rule->metrics, metric))
            return true;
    return false;
}

int findings_load_gauges(struct gauges **ret, struct counters **ret_counters,
                         struct session *session, struct error *error)
{
    int r = counters_load(ret_counters, session, error);

    if (r < 0)
        return r;
    *ret = gauges_new(*ret_counters, is_read);
    if (*ret)
        r = counters_scan(*ret_counters, session, gauges_add_sample, *ret, error);
    return *ret && gauges_are_whole(*ret) ? r : error_no_memory(error);
}

static const char *check(struct evaluation *evaluation)
{
    enum need needs = evaluation->rule->needs;

    evaluation->has_reported = false;
    if (needs & NEEDS_REQUESTS && evaluation->replica->timelines.count == 0)
        return "the session has no requests";
    if (needs & NEEDS_STEPS && !evaluation->replica->has_steps)
        return "the engine reported no batches";
    if (needs && evaluation->replica->steps.count == 0)
        return "no step ran in that part of the session";
    return evaluation->rule->check(evaluation);
}

static int evaluation_result(const struct evaluation *evaluation)
{
    return evaluation->is_out_of_memory ? error_no_memory(evaluation->error) : evaluation->failure;
}

/* NULL unless the rule is of a root cause. */
static struct claim *claim_of(struct replica *replica, const struct rule *rule)
{
    return rule->cause >= CAUSE_CLAIMED ? &replica->claims[rule->cause - CAUSE_CLAIMED] : NULL;
}

/* What the rule has priced is its claim, if it also reported it. */
static void take_claim(struct evaluation *evaluation)
{
    double *lost_ns = evaluation->lost_ns;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (*lost_ns > step->claimed_ns && evaluation->has_reported) {
            step->claimed_ns = (float)fmin(*lost_ns, (double)step_ns(step));
            step->claimant = evaluation->rule->cause;
            step->is_claim_even = evaluation->is_claim_even;
        }
        *lost_ns++ = 0;
    }
}

int findings_claim(struct deployment *deployment, struct replica *replica, struct error *error)
{
    if (!deployment_load_steps(deployment, replica))
        return error_no_memory(error);

    AUTO_FREE double *lost_ns = calloc(replica->steps.count + 1, sizeof(*lost_ns));
    struct evaluation evaluation = { deployment, replica, .lost_ns = lost_ns, .error = error };
    if (!lost_ns)
        return error_no_memory(error);
    RULES_FOREACH (rule) {
        struct claim *claim = claim_of(replica, rule);

        if (!claim)
            continue;
        evaluation.rule = rule;
        evaluation.is_claim_even = false;
        claim->unchecked = check(&evaluation);
        claim->is_made = evaluation.has_reported;
        take_claim(&evaluation);
    }
    return evaluation_result(&evaluation);
}

static bool is_preceded(const struct evaluation *evaluation)
{
    VECTOR_FOREACH (verdict, &evaluation->verdicts->all)
        if (verdict->replica == evaluation->replica && verdict->rule != evaluation->rule &&
            text_equal(verdict->rule->name, evaluation->rule->name))
            return true;
    return false;
}

/* A rule with several rows has the reason of each. */
static bool note_reason(json_t *reasons, const char *name, const char *reason)
{
    const json_t *known = json_object_get(reasons, name);

    if (reason && known && (json_is_null(known) || strstr(json_string_value(known), reason)))
        return true;
    return json_object_set_new(reasons, name,
                               !reason ? json_null()
                               : known
                                   ? json_sprintf("%s, and %s", json_string_value(known), reason)
                                   : json_string(reason)) == 0;
}

/* Shows the rules only the stretch's steps. */
static void show_stretch(struct evaluation *evaluation, struct replica *replica,
                         const struct stretch *stretch)
{
    if (replica->steps.items)
        replica->steps.items += (ptrdiff_t)(stretch->first_step - replica->skipped_steps);
    replica->skipped_steps = stretch->first_step;
    replica->steps.count = stretch->end_step - stretch->first_step;
    replica->busy_ns = stretch->busy_ns;
    evaluation->stretch = stretch;
}

/*
 * A cause that is too small for a warning in a whole phase may be large between two of its changes.
 * What is found there then takes the place of the phase's note.
 */
static void look_closer(struct evaluation *evaluation, struct replica *replica,
                        const struct stretch *first, const struct stretch *end, size_t mark)
{
    struct verdicts *verdicts = evaluation->verdicts;
    size_t of_phase = verdicts->all.count;

    if (end - first == 1 || verdicts_warn(verdicts, mark))
        return;
    for (; first < end; first++) {
        show_stretch(evaluation, replica, first);
        check(evaluation);
    }
    if (verdicts_warn(verdicts, of_phase))
        verdicts_drop(verdicts, mark, of_phase);
    else if (of_phase > mark)
        verdicts_drop(verdicts, of_phase, verdicts->all.count);
}

/* Puts the rules of that reach to these stretches together. */
static void ask_rules(struct diagnosis *diagnosis, struct evaluation *evaluation, enum reach reach,
                      const struct stretch *first, const struct stretch *end)
{
    struct replica *replica = diagnosis->deployment->loaded;
    bool gives_reasons =
        diagnosis->longest && first <= diagnosis->longest && diagnosis->longest < end;
    struct stretch joined = *first;

    for (const struct stretch *next = first + 1; next < end; next++)
        stretch_join(&joined, next);
    RULES_FOREACH (rule) {
        const struct claim *claim = claim_of(replica, rule);
        size_t mark = diagnosis->verdicts.all.count;
        bool is_moot = claim && !claim->is_made;

        evaluation->rule = rule;
        if ((rule->bar ? REACH_PHASE : rule->reach) != reach || is_preceded(evaluation))
            continue;
        show_stretch(evaluation, replica, &joined);

        const char *reason = is_moot ? claim->unchecked : check(evaluation);
        if (!reason || gives_reasons)
            evaluation->is_out_of_memory |= !note_reason(diagnosis->reasons, rule->name, reason);
        if (rule->bar && !is_moot)
            look_closer(evaluation, replica, first, end, mark);
    }
    evaluation->stretch = NULL;
}

static const struct stretch *longest_stretch(const stretches *all)
{
    const struct stretch *longest = all->items;

    VECTOR_FOREACH (stretch, all)
        longest = stretch->busy_ns > longest->busy_ns ? stretch : longest;
    return longest;
}

static int judge(struct diagnosis *diagnosis, struct replica *replica, const stretches *all,
                 struct error *error)
{
    AUTO_FREE double *lost_ns = calloc(replica->steps.count + 1, sizeof(*lost_ns));
    struct evaluation evaluation = { diagnosis->deployment, replica, .lost_ns = lost_ns,
                                     .verdicts = &diagnosis->verdicts, .error = error };
    const struct stretch *end = all->items + all->count;

    if (!lost_ns)
        return error_no_memory(error);
    diagnosis->longest =
        replica == diagnosis->deployment->replicas.items ? longest_stretch(all) : NULL;
    for (const struct stretch *first = all->items, *next = first; first < end; first = next) {
        while (next < end && next->phase == first->phase)
            next++;
        ask_rules(diagnosis, &evaluation, REACH_PHASE, first, next);
    }
    ask_rules(diagnosis, &evaluation, REACH_SCOPE, all->items, end);
    show_stretch(&evaluation, replica, &(struct stretch){ .end_step = replica->step_count });
    if (!range_is_all(diagnosis->input->scope)) {
        replica->request_ms = 0;
        VECTOR_FOREACH (stretch, all)
            replica->request_ms += stretch->request_ms;
    }
    return evaluation_result(&evaluation);
}

/* `why` is how the ledger of the requests that came after it differs from that of those before. */
static json_t *describe_change(const struct deployment *deployment, const struct replica *replica,
                               const struct stretch *after)
{
    json_auto_t *earlier = ledger_describe(&after[-1].entries.ledger);
    json_auto_t *later = ledger_describe(&after->entries.ledger);
    json_auto_t *title = json_pack("[o]", change_tell(&after->change));
    double growth_ms[CAUSE_COUNT] = { 0 };

    if (after[-1].entries.ledger.ttft.requests > 0 && after->entries.ledger.ttft.requests > 0) {
        ledger_weigh(earlier, SIDE_BOTH, -1, growth_ms);
        ledger_weigh(later, SIDE_BOTH, 1, growth_ms);
    }
    // clang-format off
    json_auto_t *change = json_pack(
        "{s:f, s:s?, s:s, s:o, s:o}",
        "time_s", seconds(after->change.time_ns),
        "instance", deployment_instance_name(deployment, replica->instance),
        "what", after->change.what,
        "factor", describe_number(after->change.factor),
        "why", ledger_describe_times(growth_ms));
    // clang-format on
    return sentences_set(change, "title", title) < 0 ? NULL : TAKE(change);
}

static int diagnose_replica(struct diagnosis *diagnosis, struct replica *replica,
                            struct error *error)
{
    const struct diagnosis_input *input = diagnosis->input;
    AUTO_VECTOR stretches all = { 0 };
    int r = findings_claim(diagnosis->deployment, replica, error);

    if (r < 0)
        return r;
    if (!stretches_make(&all, input->workload, replica, input->scope, &diagnosis->tenth))
        return error_no_memory(error);
    VECTOR_FOREACH (stretch, &all) {
        ledger_merge(&diagnosis->ledgers[MAX(stretch->phase, 0)], &stretch->entries.ledger);
        if (stretch->change.what &&
            json_array_append_new(diagnosis->changes,
                                  describe_change(diagnosis->deployment, replica, stretch)) < 0)
            return error_no_memory(error);
    }
    return input->skips_rules ? 0 : judge(diagnosis, replica, &all, error);
}

/* Its findings are only named: the whole has them in full. */
static json_t *describe_phase(const struct diagnosis *diagnosis, size_t index)
{
    const struct phase *phase = &diagnosis->input->workload->phases.items[index];
    json_auto_t *findings =
        verdicts_describe(&diagnosis->verdicts, diagnosis->deployment, (int)index);
    json_auto_t *object = json_pack(
        "{s:s?, s:f, s:f, s:n, s:n, s:o, s:[]}", "name", phase->name, "start_s",
        seconds(phase->start_ns), "duration_s", seconds(phase->end_ns - phase->start_ns), "state",
        "verdict", "ledger", ledger_describe(&diagnosis->ledgers[index]), "findings");
    const json_t *finding;
    size_t i;

    json_array_foreach (findings, i, finding)
        if (json_array_append_new(json_at(object, "findings"),
                                  json_pack("{s:O, s:O, s:O}", "rule", json_at(finding, "rule"),
                                            "severity", json_at(finding, "severity"), "cost_ms",
                                            json_at(finding, "cost_ms"))) < 0)
            return NULL;
    return findings && conclusion_add_verdict(object, findings) == 0 ? TAKE(object) : NULL;
}

/* Those in which requests arrived. A session without marks has none. */
static json_t *describe_phases(const struct diagnosis *diagnosis)
{
    size_t count = diagnosis->input->workload->phases.count;
    json_auto_t *phases = json_array();

    for (size_t i = 0; count > 1 && i < count; i++)
        if (diagnosis->ledgers[i].ttft.requests > 0 &&
            json_array_append_new(phases, describe_phase(diagnosis, i)) < 0)
            return NULL;
    return TAKE(phases);
}

static json_t *describe_ledger(const struct diagnosis *diagnosis)
{
    struct ledger whole = { 0 };

    for (size_t i = 0; i < diagnosis->input->workload->phases.count; i++)
        ledger_merge(&whole, &diagnosis->ledgers[i]);

    json_auto_t *ledger = ledger_describe(&whole);
    return json_object_set_new(ledger, "slowest_tenth", ledger_describe(&diagnosis->tenth.ledger))
               ? NULL
               : TAKE(ledger);
}

static json_t *describe(struct diagnosis *diagnosis)
{
    verdicts_rank(&diagnosis->verdicts);

    // clang-format off
    json_auto_t *result = json_pack(
        "{s:n, s:n, s:o, s:o, s:o, s:O}", "state", "verdict",
        "ledger", describe_ledger(diagnosis),
        "findings", verdicts_describe(&diagnosis->verdicts, diagnosis->deployment, SCOPE_ANY),
        "phases", describe_phases(diagnosis),
        "changes", diagnosis->changes);
    // clang-format on
    if (!result || conclusion_add_verdict(result, json_at(result, "findings")) < 0 ||
        conclusion_add_checks(result, diagnosis->reasons) < 0)
        return NULL;
    return TAKE(result);
}

int findings_build_from(const struct diagnosis_input *input, json_t **ret, struct error *error)
{
    CLEANUP(diagnosis_clear)
    struct diagnosis diagnosis = { input, .reasons = json_object(), .changes = json_array(),
                                   .ledgers = calloc(input->workload->phases.count,
                                                     sizeof(struct ledger)) };

    if (!diagnosis.ledgers || !slowest_tenth_begin(&diagnosis.tenth, input->workload, input->scope))
        return error_no_memory(error);

    int r = preparation_finish(input->preparation, &diagnosis.deployment, error);
    if (r < 0)
        return r;
    diagnosis.deployment->gauges = input->gauges;
    VECTOR_FOREACH (replica, &diagnosis.deployment->replicas)
        if ((r = diagnose_replica(&diagnosis, replica, error)) < 0)
            return r;
    r = workload_check(input->workload, error);
    if (r < 0)
        return r;

    json_auto_t *answer = describe(&diagnosis);
    if (!answer)
        return error_no_memory(error);
    r = gain_add_to_findings(json_object_get(answer, "findings"), diagnosis.deployment->session,
                             input->workload, input->is_awaited, error);
    *ret = r < 0 ? NULL : TAKE(answer);
    return r;
}

int findings_build(struct session *session, const json_t *params, json_t **ret, struct error *error)
{
    AUTO(workload) workload = NULL;
    AUTO(counters) counters = NULL;
    AUTO(gauges) gauges = NULL;
    AUTO(preparation) preparation = NULL;
    struct range scope;
    int r = filter_part(session, params, &scope, error);

    if (r >= 0)
        r = preparation_begin(&preparation, &workload, session, RANGE_ALL, error);
    if (r >= 0)
        r = findings_load_gauges(&gauges, &counters, session, error);
    return r < 0
               ? r
               : findings_build_from(
                     &(struct diagnosis_input){ preparation, workload, gauges, scope }, ret, error);
}
