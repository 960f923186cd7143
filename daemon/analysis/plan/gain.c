#include "analysis/plan/gain.h"

#include "analysis/plan/forecast.h"
#include "analysis/plan/service.h"
#include "analysis/sentence.h"
#include "base/json.h"
#include "base/text.h"

#define REQUESTS_MAX 20000 /* a stop should not wait for more to be replayed */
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

/* Raises the knob in `best` for as long as that pays. */
static int raise_knob(const struct service *service, enum knob knob, struct scenario *best,
                      struct error *error)
{
    struct scenario trial = *best;
    struct replayed run;
    int r = replay(service, &trial, (struct luck){ 0 }, &run, error);
    double best_ms = run.requests.e2e_ms.mean;

    for (int i = 0; r >= 0 && i < DOUBLINGS && double_knob(&trial.engine, service, knob); i++) {
        r = replay(service, &trial, (struct luck){ 0 }, &run, error);
        if (r >= 0 && run.without_graph <= WITHOUT_GRAPH_MAX &&
            run.requests.e2e_ms.mean < WORTHWHILE * best_ms) {
            best_ms = run.requests.e2e_ms.mean;
            *best = trial;
        }
    }
    return r;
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

static int find_gain(struct session *session, const struct workload *workload, struct scope scope,
                     enum hold hold, json_t **ret, struct error *error)
{
    CLEANUP(service_clear) struct service service = { .is_hurried = true };
    json_auto_t *measured = NULL, *replayed = NULL, *errors = NULL, *predicted = NULL;
    struct throughput part;
    int r = service_measure(&part, &measured, session, workload, scope, error)
                ?: service_learn(&service, session, workload, &part, error)
                ?: service_verify(&service, measured, &replayed, &errors, error);

    if (r != 0)
        return r;

    struct scenario best = { service.engine };
    enum knob knob = engine_knob_for(&service.engine, hold);
    r = raise_knob(&service, knob, &best, error);
    if (r < 0 || best.engine.knobs[knob] == service.engine.knobs[knob])
        return r;
    r = forecast_with_interval(&service, &best, errors, &predicted, &(struct replayed){ 0 }, error);
    if (r < 0)
        return r;
    *ret = describe_gain(&service, &best.engine, knob, replayed, predicted);
    return *ret ? 0 : error_no_memory(error);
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

int gain_add_to_findings(json_t *findings, struct session *session, const struct workload *workload,
                         struct error *error)
{
    json_t *finding;
    size_t i;

    json_array_foreach (findings, i, finding) {
        struct scope scope = scope_of(finding, workload);
        json_t *gain = json_null();
        int r = 0;

        if (hold_of(finding) && scope.instance != SCOPE_ANY &&
            workload->requests.count <= REQUESTS_MAX)
            r = find_gain(session, workload, scope, hold_of(finding), &gain, error);
        if (r < 0 && r != -ENOTSUP)
            return r;
        if (json_object_set_new(finding, "gain", gain) < 0)
            return error_no_memory(error);
    }
    return 0;
}
