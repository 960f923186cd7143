#include "analysis/plan/gain.h"

#include "analysis/plan/forecast.h"
#include "analysis/plan/service.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

#define REQUESTS_MAX 20000
#define AWAITED_TOKENS_MAX 5000 /* to replay more would add over a tenth to a stop */
#define DOUBLINGS 5
#define WORTHWHILE 0.97 /* of the mean end-to-end time, for each further doubling */

static const struct {
    const char *rule;
    enum hold hold;
} remedies[] = {
    { "queue_saturated", HOLD_SEQUENCES },
    { "token_budget_full", HOLD_TOKENS },
    { "kv_full", HOLD_KV_BLOCKS },
    { "kv_preemption", HOLD_KV_BLOCKS },
};

/* False if it cannot be raised. */
static bool double_knob(struct engine *engine, const struct service *service, enum knob knob)
{
    double *value = &engine->knobs[knob], before = *value, factor = 2;
    struct error ignored;

    if (knob == KNOB_KV_BLOCKS || knob == KNOB_KV_TOKENS)
        factor =
            isnan(engine->most_blocks) ? 1 : fmin(2, engine->most_blocks / engine_blocks(engine));
    *value = floor(before * factor);
    return engine->model->knobs[knob] && *value > before && *value < INT32_MAX &&
           engine_check(engine, &service->load, &ignored) >= 0;
}

/* Raises the knob in `best`, whose mean end-to-end time is `best_ms`, for as long as that pays. */
static int raise_knob(const struct service *service, enum hold hold, struct scenario *best,
                      double best_ms, struct error *error)
{
    enum knob knob = engine_knob_for(&service->engine, hold);
    struct scenario trial = *best;
    struct replayed run;

    for (int i = 0; i < DOUBLINGS && double_knob(&trial.engine, service, knob); i++) {
        int r = replay(service, &trial, (struct luck){ 0 }, &run, error);

        if (r < 0)
            return r;
        if (run.without_graph <= WITHOUT_GRAPH_MAX &&
            run.requests.e2e_ms.mean < WORTHWHILE * best_ms) {
            best_ms = run.requests.e2e_ms.mean;
            *best = trial;
        }
        if (run.held[hold] == 0) /* a higher value would change nothing */
            break;
    }
    return 0;
}

static json_t *describe_gain(const struct service *service, const struct engine *engine,
                             enum knob knob, const json_t *replayed, json_t *predicted)
{
    const char *name = engine->model->knobs[knob];
    double from = service->engine.knobs[knob], to = engine->knobs[knob];
    json_auto_t *gain = json_pack("{s:s, s:I, s:I, s:o, s:O}", "setting", name, "from",
                                  (json_int_t)from, "to", (json_int_t)to, "flags",
                                  engine_flags(engine, &service->engine), "predicted", predicted);
    json_auto_t *text = json_pack(
        "[o]",
        sentence_new(
            "Raise %s from %.0f to %.0f: TTFT p50 from %.0f to about %.0f ms, TPOT %+.0f %%.", name,
            from, to, number_at(replayed, "ttft_ms/p50"), number_at(predicted, "ttft_ms/p50"),
            100 * (fmax(ratio(number_at(predicted, "tpot_ms/p50"),
                              number_at(replayed, "tpot_ms/p50")),
                        0) -
                   1)));

    return gain && sentences_set(gain, "text", text) >= 0 ? TAKE(gain) : NULL;
}

/* What all findings of one instance and phase share. */
struct basis {
    struct service service;
    json_t *replayed, *errors;
    json_t *gains[HOLD_COUNT]; /* each found when it is first needed */
};

static void basis_clear(struct basis *basis)
{
    service_clear(&basis->service);
    json_decref(basis->replayed);
    json_decref(basis->errors);
    for (enum hold hold = 0; hold < HOLD_COUNT; hold++)
        json_decref(basis->gains[hold]);
}

static int basis_learn(struct basis *basis, struct session *session,
                       const struct workload *workload, struct scope scope, struct error *error)
{
    json_auto_t *measured = NULL;
    struct throughput part;

    return service_measure(&part, &measured, session, workload, scope, error)
               ?: service_learn(&basis->service, session, workload, &part, error)
               ?: service_verify(&basis->service, measured, &basis->replayed, &basis->errors, error);
}

static int find_gain(const struct basis *basis, enum hold hold, json_t **ret, struct error *error)
{
    const struct service *service = &basis->service;
    enum knob knob = engine_knob_for(&service->engine, hold);
    struct scenario best = { service->engine };
    json_auto_t *predicted = NULL;
    int r = raise_knob(service, hold, &best, number_at(basis->replayed, "e2e_ms/mean"), error);

    *ret = json_null();
    if (r >= 0 && best.engine.knobs[knob] != service->engine.knobs[knob])
        r = forecast_with_interval(service, &best, basis->errors, &predicted,
                                   &(struct replayed){ 0 }, error);
    if (predicted)
        *ret = describe_gain(service, &best.engine, knob, basis->replayed, predicted);
    return !*ret ? error_no_memory(error) : r == -ENOTSUP ? 0 : r;
}

static struct scope scope_of(const json_t *finding, const struct workload *workload)
{
    const char *phase = json_string_value(json_array_get(json_at(finding, "phases"), 0));
    struct scope scope = SCOPE_WHOLE;

    VECTOR_FOREACH (instance, &workload->instances)
        if (text_equal(instance->name, params_text(finding, "instance", "")))
            scope.instance = (int)(instance - workload->instances.items);
    VECTOR_FOREACH (each, &workload->phases)
        if (phase && each->name && text_equal(each->name, phase))
            scope.phase = (int)(each - workload->phases.items);
    return scope;
}

static enum hold hold_of(const json_t *finding)
{
    for (size_t i = 0; i < LENGTH(remedies); i++)
        if (text_equal(remedies[i].rule, params_text(finding, "rule", "")))
            return remedies[i].hold;
    return HOLD_UNKNOWN;
}

static bool has_scope(const json_t *finding, const struct workload *workload, struct scope scope)
{
    struct scope own = scope_of(finding, workload);

    return own.instance == scope.instance && own.phase == scope.phase;
}

/* Sets the gain of each finding in that scope that blames a setting. */
static int add_gains(json_t *findings, struct session *session, const struct workload *workload,
                     struct scope scope, struct error *error)
{
    CLEANUP(basis_clear) struct basis basis = { .service.is_hurried = true };
    int learnt = basis_learn(&basis, session, workload, scope, error);
    int r = learnt == -ENOTSUP ? 0 : learnt;

    for (size_t i = 0; r >= 0 && i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        enum hold hold = hold_of(finding);

        if (!hold || !has_scope(finding, workload, scope))
            continue;
        if (learnt >= 0 && !basis.gains[hold])
            r = find_gain(&basis, hold, &basis.gains[hold], error);
        if (r >= 0 && json_object_set(finding, "gain", basis.gains[hold] ?: json_null()) < 0)
            r = error_no_memory(error);
    }
    return r;
}

static bool is_affordable(const struct workload *workload, bool is_awaited)
{
    int64_t tokens = 0;

    if (workload->requests.count > REQUESTS_MAX)
        return false;
    SPOOL_FOREACH (request, &workload->requests)
        tokens += count_or_zero(request->output_tokens);
    return !is_awaited || tokens <= AWAITED_TOKENS_MAX;
}

bool gain_is_withheld(const json_t *findings, const struct workload *workload)
{
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (hold_of(json_array_get(findings, i)))
            return is_affordable(workload, false) && !is_affordable(workload, true);
    return false;
}

int gain_add_to_findings(json_t *findings, struct session *session, const struct workload *workload,
                         bool is_awaited, struct error *error)
{
    int r = 0;

    for (size_t i = 0; r >= 0 && i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        struct scope scope = scope_of(finding, workload);

        if (json_object_get(finding, "gain"))
            continue;
        if (hold_of(finding) && scope.instance != SCOPE_ANY && is_affordable(workload, is_awaited))
            r = add_gains(findings, session, workload, scope, error);
        else if (json_object_set_new(finding, "gain", json_null()) < 0)
            r = error_no_memory(error);
    }
    return r;
}
