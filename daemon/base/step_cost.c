#include "base/step_cost.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/vector.h"

#define TERM_PREFILLS STEP_MEASURES
#define TERM_FIXED (STEP_MEASURES + 1)

#define DECODE_CLASSES 200
#define TOKENS_MAX 0x1p30f

#define LAW_STEPS 12 /* of each class, so that rare shapes weigh as much as common ones */
#define LAW_ROUNDS 4
#define LAW_SWEEPS 200
#define OUTLIER_ERROR 0.25 /* a step that is off the law by this share counts half */

#define POOL_STEPS 5
#define POOL_MAX (STEP_COST_KEPT + 2 * POOL_STEPS)
#define DEVIATIONS_PER_MAD 1.4826

#define STALL_FACTOR 2.5
#define STALL_DEVIATIONS 5
#define STALL_MARGIN_NS 50e6

/*
 * Below these, a measure adds little to what every step costs anyway. However small, a prefill may
 * take the step off its captured graph, and make it eight times as long.
 */
static const float floors[STEP_TERMS] = { 64, 1 << 20, 16, 1 << 15, 1.0F / 7, 1 };

static void terms_of(const struct step_shape *shape, float terms[static STEP_TERMS])
{
    for (int i = 0; i < STEP_MEASURES; i++)
        terms[i] = shape->measures[i];
    terms[TERM_PREFILLS] = shape->measures[STEP_PREFILL_TOKENS] > 0;
    terms[TERM_FIXED] = 1;
}

/* Exact up to 2^bits, and then 2^(bits - 1) classes for each doubling. Round sizes end a class. */
static int size_class(float tokens, int bits)
{
    uint32_t below = tokens >= 1 ? (uint32_t)MIN(tokens, TOKENS_MAX) - 1 : 0;
    int shift = 32 - __builtin_clz(below | 1U << (bits - 1)) - bits;

    return (shift << (bits - 1)) + (int)(below >> shift);
}

/* Engines change their ways at certain batch sizes, so decodes are told apart finely. */
int step_shape_class(const struct step_shape *shape)
{
    float prefill = shape->measures[STEP_PREFILL_TOKENS];
    float tokens = prefill + shape->measures[STEP_DECODE_TOKENS];

    if (prefill > 0)
        return MIN(DECODE_CLASSES + size_class(tokens, 3), STEP_COST_CLASSES - 1);
    if (tokens <= 128)
        return size_class(tokens, 7);
    return MIN(128 + size_class(tokens, 4) - size_class(129, 4), DECODE_CLASSES - 1);
}

static size_t kept_count(const struct step_cost_class *class)
{
    return MIN(class->steps, STEP_COST_KEPT);
}

void step_cost_add(struct step_cost *cost, const struct step_shape *shape, double ns)
{
    if (!(ns >= 1))
        return;

    struct step_cost_class *class = &cost->classes[step_shape_class(shape)];
    uint64_t place = class->steps++, random = ++cost->steps * 0x9e3779b97f4a7c15U;

    /* Reservoir sampling, by a hash so that an analysis repeats. */
    random = (random ^ random >> 32) * 0xd6e8feb86659fd93U >> 16;
    if (place >= STEP_COST_KEPT)
        place = random % (cost->forgets ? STEP_COST_KEPT : class->steps);
    if (place < STEP_COST_KEPT)
        class->kept[place] = (struct timed_step){ *shape, (float)ns };
}

static double law_ns(const struct step_cost *cost, const float terms[static STEP_TERMS])
{
    double sum = 0;

    for (int i = 0; i < STEP_TERMS; i++)
        sum += cost->law_ns[i] * terms[i];
    return MAX(sum, 1);
}

struct normal_equations {
    double products[STEP_TERMS][STEP_TERMS], targets[STEP_TERMS];
};

/* Errors are relative. In the first round, that alone keeps a slow step from weighing much. */
static void add_equation(struct normal_equations *sums, const struct step_cost *cost,
                         const struct timed_step *step, bool has_law)
{
    float terms[STEP_TERMS];

    terms_of(&step->shape, terms);

    double ns = step->ns, due_ns = has_law ? law_ns(cost, terms) : ns;
    double error = (ns - due_ns) / MIN(ns, due_ns) / OUTLIER_ERROR;
    double weight = 1 / (ns * due_ns * (1 + error * error));
    for (int i = 0; i < STEP_TERMS; i++) {
        sums->targets[i] += weight * terms[i] * ns;
        for (int j = 0; j < STEP_TERMS; j++)
            sums->products[i][j] += weight * terms[i] * terms[j];
    }
}

/*
 * Least squares with no negative term, by coordinate descent. It begins with the fixed term, which
 * so gets whatever the steps cannot tell apart.
 */
static void solve(const struct normal_equations *sums, double law[static STEP_TERMS])
{
    for (int sweep = 0; sweep < LAW_SWEEPS; sweep++)
        for (int i = STEP_TERMS - 1; i >= 0; i--) {
            double rest = sums->targets[i];

            for (int j = 0; j < STEP_TERMS; j++)
                rest -= j == i ? 0 : sums->products[i][j] * law[j];
            law[i] = rest > 0 ? rest / sums->products[i][i] : 0;
        }
}

void step_cost_fit(struct step_cost *cost)
{
    cost->fits += cost->steps > 0;
    for (int i = 0; i < STEP_TERMS; i++)
        cost->law_ns[i] = 0;
    for (int round = 0; round < LAW_ROUNDS; round++) {
        struct normal_equations sums = { 0 };

        for (int index = 0; index < STEP_COST_CLASSES; index++) {
            const struct step_cost_class *class = &cost->classes[index];
            size_t kept = kept_count(class), count = MIN(kept, LAW_STEPS);

            for (size_t i = 0; i < count; i++)
                add_equation(&sums, cost, &class->kept[i * kept / count], round > 0);
        }
        solve(&sums, cost->law_ns);
    }
}

/* The steps that speak for a class: its own, and if those are few, its nearest neighbours'. */
struct pool {
    size_t count;
    const struct timed_step *steps[POOL_MAX];
};

static void pool_add(struct pool *pool, const struct step_cost_class *class, size_t most)
{
    for (size_t i = 0; i < MIN(kept_count(class), most); i++)
        pool->steps[pool->count++] = &class->kept[i];
}

static void pool_around(struct pool *pool, const struct step_cost *cost, int index, size_t wanted)
{
    int first = index < DECODE_CLASSES ? 0 : DECODE_CLASSES;
    int end = index < DECODE_CLASSES ? DECODE_CLASSES : STEP_COST_CLASSES;

    for (int apart = 0; pool->count < wanted && apart < end - first; apart++) {
        size_t most = apart ? POOL_STEPS - pool->count : STEP_COST_KEPT;

        if (index + apart < end)
            pool_add(pool, &cost->classes[index + apart], most);
        if (apart > 0 && index - apart >= first)
            pool_add(pool, &cost->classes[index - apart], most);
    }
}

static int compare_floats(const void *a, const void *b)
{
    return ORDER(*(const float *)a, *(const float *)b);
}

static float lower_median(float *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare_floats);
    return values[(count - 1) / 2];
}

/* The second largest of each term: the largest may be the very step that is in doubt. */
static void measure_reach(struct step_cost_class *class, const struct pool *pool)
{
    float largest[STEP_TERMS] = { 0 }, terms[STEP_TERMS];

    for (int term = 0; term < STEP_TERMS; term++)
        class->reach[term] = 0;
    for (size_t i = 0; i < pool->count; i++) {
        terms_of(&pool->steps[i]->shape, terms);
        for (int term = 0; term < STEP_TERMS; term++) {
            float below_top = pool->count > 1 ? MIN(largest[term], terms[term]) : terms[term];

            class->reach[term] = MAX(class->reach[term], below_top);
            largest[term] = MAX(largest[term], terms[term]);
        }
    }
}

static void measure_class(struct step_cost *cost, int index)
{
    struct step_cost_class *class = &cost->classes[index];
    float errors[POOL_MAX], terms[STEP_TERMS];
    struct pool pool = { 0 };

    pool_around(&pool, cost, index, POOL_STEPS);
    pool_around(&pool, cost, index < DECODE_CLASSES ? DECODE_CLASSES : 0, 3);
    for (size_t i = 0; i < pool.count; i++) {
        terms_of(&pool.steps[i]->shape, terms);
        errors[i] = (float)log(pool.steps[i]->ns / law_ns(cost, terms));
    }

    float median = lower_median(errors, pool.count);
    for (size_t i = 0; i < pool.count; i++)
        errors[i] = fabsf(errors[i] - median);
    class->correction = expf(median);
    class->scatter = (float)(DEVIATIONS_PER_MAD * lower_median(errors, pool.count));
    measure_reach(class, &pool);
    class->reach_ns = (float)(class->correction * law_ns(cost, class->reach));
    class->fit = cost->fits;
}

struct step_estimate step_cost_estimate(struct step_cost *cost, const struct step_shape *shape)
{
    int index = step_shape_class(shape);
    const struct step_cost_class *class = &cost->classes[index];
    float terms[STEP_TERMS], growth = 0;

    if (cost->fits == 0)
        return (struct step_estimate){ 0 };
    if (class->fit != cost->fits)
        measure_class(cost, index);
    terms_of(shape, terms);
    for (int i = 0; i < TERM_FIXED; i++)
        growth = MAX(growth, (terms[i] + floors[i]) / (class->reach[i] + floors[i]));

    double ns = class->correction * law_ns(cost, terms);
    return (struct step_estimate){ ns, class->scatter,
                                   growth > 1 ? MAX(ns, growth * class->reach_ns) : ns };
}

bool step_estimate_is_stall(const struct step_estimate *estimate, double ns)
{
    double most_ns = estimate->most_ns;

    return most_ns > 0 && ns > most_ns + STALL_MARGIN_NS && ns > STALL_FACTOR * most_ns &&
           ns > exp(STALL_DEVIATIONS * estimate->scatter) * most_ns;
}
