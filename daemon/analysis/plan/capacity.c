#include "analysis/plan/capacity.h"

#include "analysis/describe.h"
#include "analysis/plan/forecast.h"

#define REQUESTS_MIN 2000 /* enough for a queue to settle, and for a p99 */
/* The answer itself takes more, if they are short: a p99 of those few is a matter of luck. */
#define THOROUGH_REQUESTS 8000
#define THOROUGH_TOKENS 2000000
#define REQUESTS_PER_PLACE 20
#define REQUESTS_MAX 50000
#define PRECISION 0.01
#define LOWEST_SHARE 0.005 /* of the rate that saturates it */
#define CURVE_POINTS 10
#define BINDING_SHARE 0.001 /* of the time. So little can break a limit on the p99 */
#define GAIN_MIN 1.03
#define OPTIMIZER_ROUNDS 3

/* A setting must gain even if steps unlike any seen turn out slow. */
#define CAUTIOUS ((struct luck){ .surprise = 1 })

struct search {
    const struct service *service;
    const struct objective *objective;
    struct scenario scenario;
    struct luck luck;
    struct error *error;
    int64_t least_requests;
};

struct capacity {
    double per_s, saturated_per_s;
    const char *limit; /* the one that breaks above it; NULL if the engine saturates first */
    struct replayed above;
};

const char *objective_broken(const struct objective *objective,
                             const struct request_figures *figures)
{
    if (figures->ttft_ms.percentiles[objective->percentile] > objective->limits.ttft_ms)
        return "ttft_ms";
    if (figures->tpot_ms.percentiles[objective->percentile] > objective->limits.tpot_ms)
        return "tpot_ms";
    return NULL;
}

static int offer(struct search *search, double per_s, struct replayed *ret)
{
    const struct engine *engine = &search->scenario.engine;
    int64_t places = (int64_t)MIN(engine_limit(engine, KNOB_SEQUENCES), 512) * engine->replicas;
    int64_t requests = MAX(REQUESTS_PER_PLACE * places, search->least_requests);

    search->scenario.offered = (struct offered_load){
        per_s,
        .requests = clamp(requests, REQUESTS_MIN, REQUESTS_MAX),
        .redraws_gaps = search->luck.seed != 0,
    };
    return replay(search->service, &search->scenario, search->luck, ret, search->error);
}

static int find_capacity(struct search *search, struct capacity *ret)
{
    struct replayed run;
    int r = offer(search, INFINITY, &ret->above);

    ret->saturated_per_s =
        throughput_rate(&ret->above.throughput, ret->above.throughput.work.requests);
    ret->per_s = 0;
    ret->limit = NULL;
    for (double high = ret->saturated_per_s; r >= 0 && high - ret->per_s > PRECISION * high &&
                                             high > LOWEST_SHARE * ret->saturated_per_s;) {
        double middle = (ret->per_s + high) / 2;

        r = offer(search, middle, &run);
        if (r >= 0 && objective_broken(search->objective, &run.requests)) {
            high = middle;
            ret->limit = objective_broken(search->objective, &run.requests);
            ret->above = run;
        } else {
            ret->per_s = middle;
        }
    }
    return r;
}

/* The one that held requests back longest, if any did for a noticeable time. */
static const char *binding_setting(const struct engine *engine, const struct replayed *run)
{
    enum hold worst = HOLD_SEQUENCES;

    for (enum hold each = worst; each < HOLD_COUNT; each++)
        worst = run->held[each] > run->held[worst] ? each : worst;
    if (run->held[worst] <= BINDING_SHARE)
        return NULL;
    return worst == HOLD_KV_BLOCKS ? "the KV cache"
                                   : engine->model->knobs[engine_knob_for(engine, worst)];
}

static int add_curve(json_t *curve, struct search *search, double saturated_per_s)
{
    enum percentile percentile = search->objective->percentile;
    struct replayed run;

    for (int i = 0; i < CURVE_POINTS; i++) {
        double per_s = saturated_per_s * fmin((i + 1.0) / CURVE_POINTS, 0.97);
        int r = offer(search, per_s, &run);

        if (r < 0)
            return r;
        // clang-format off
        json_t *point = json_pack("{s:o, s:o, s:o, s:b}",
            "requests_per_s", describe_number(per_s),
            "ttft_ms", describe_number(run.requests.ttft_ms.percentiles[percentile]),
            "tpot_ms", describe_number(run.requests.tpot_ms.percentiles[percentile]),
            "is_within_limits", !objective_broken(search->objective, &run.requests));
        // clang-format on
        if (json_array_append_new(curve, point) < 0)
            return error_no_memory(search->error);
    }
    return 0;
}

static int64_t thorough_requests(const struct load *load)
{
    struct tally outputs = { 0 };

    VECTOR_FOREACH (call, &load->sample)
        tally_add(&outputs, call->output_tokens);
    return (int64_t)fmin(THOROUGH_REQUESTS, THOROUGH_TOKENS / tally_mean(&outputs));
}

/* The capacities that other arrivals and other speeds would give. */
static int find_spread(const struct search *usual, struct tally *per_s)
{
    static const double deviations[] = { LUCK_AT_EDGE, -LUCK_AT_EDGE, 0.8, -0.8, 0.25, -0.25 };
    int r = 0;

    for (size_t i = 0; r >= 0 && i < LENGTH(deviations); i++) {
        struct search search = *usual;
        struct capacity capacity;

        search.luck = (struct luck){ deviations[i], deviations[i], i + 1 };
        r = find_capacity(&search, &capacity);
        tally_add(per_s, capacity.per_s);
    }
    return r;
}

int capacity_describe(const struct service *service, const struct engine *engine,
                      const struct objective *objective, json_t **ret,
                      struct replayed *ret_at_limit, struct error *error)
{
    struct search search = { service, objective, { *engine }, .error = error };
    json_auto_t *curve = json_array();
    struct capacity usual = { 0 };
    struct tally spread = { 0 };
    int r = find_spread(&search, &spread);

    search.least_requests = thorough_requests(&service->load);
    r = r ?: find_capacity(&search, &usual) ?: add_curve(curve, &search, usual.saturated_per_s);
    if (r != 0)
        return r;

    double replicas = ceil(ratio(objective->wanted_per_s * engine->replicas, usual.per_s));
    // clang-format off
    *ret = json_pack("{s:o, s:o, s:o, s:s, s:s?, s:o, s:o, s:s, s:O}",
        "requests_per_s", describe_number(usual.per_s),
        "low", describe_number(fmin(spread.min, usual.per_s)),
        "high", describe_number(fmax(spread.max, usual.per_s)),
        "bound_by", usual.limit ?: "throughput",
        "setting", binding_setting(engine, &usual.above),
        "headroom", describe_number(ratio(usual.per_s, objective->measured_per_s) - 1),
        "replicas_needed", describe_count(replicas),
        "percentile", percentile_names[objective->percentile],
        "curve", curve);
    // clang-format on
    *ret_at_limit = usual.above;
    return *ret ? 0 : error_no_memory(error);
}

/* 0 for settings that cannot work, or whose steps nothing in the session resembles. */
static int score(struct search *search, double *ret)
{
    struct capacity capacity;

    *ret = 0;
    if (engine_check(&search->scenario.engine, &search->service->load, search->error) < 0)
        return 0;

    int r = find_capacity(search, &capacity);
    if (r >= 0 && capacity.above.without_graph <= WITHOUT_GRAPH_MAX)
        *ret = capacity.per_s;
    return r == -ENOTSUP ? 0 : r;
}

/* Tries powers of two around a setting, the nearest first, and keeps the best. */
static int tune(struct search *search, enum knob knob, double *best)
{
    double *value = &search->scenario.engine.knobs[knob], kept = *value;
    int middle = kept >= 1 ? (int)round(log2(kept)) : 0;

    for (int i = 1; kept >= 1 && i <= 8; i++) {
        double per_s;

        *value = exp2((double)clamp(middle + (i % 2 ? (i + 1) / 2 : -i / 2), 0, 16));

        int r = score(search, &per_s);
        if (r < 0)
            return r;
        if (per_s > *best * GAIN_MIN) {
            *best = per_s;
            kept = *value;
        }
    }
    *value = kept;
    return 0;
}

int capacity_optimize(const struct service *service, struct engine *engine,
                      const struct objective *objective, struct error *error)
{
    struct search search = { service, objective, { *engine }, CAUTIOUS, error };
    double best, before = -1;
    int r = score(&search, &best);

    for (int round = 0; r >= 0 && round < OPTIMIZER_ROUNDS && best > before; round++) {
        before = best;
        for (enum knob knob = KNOB_SEQUENCES; r >= 0 && knob <= KNOB_PREFILLS; knob++)
            r = tune(&search, knob, &best);
    }
    *engine = search.scenario.engine;
    return r;
}
