#include "analysis/plan/timing.h"

#include <sys/param.h>

#define RESIDUALS_MAX 65536
#define FACTOR_MAX 2 /* what a step took beyond that would not have grown with its size */
#define DRIFT_BLOCKS 8
#define DRIFT_MIN 0.01
#define NOVELTY_MAX 8
#define SEEN_OFTEN 8        /* steps */
#define DOUBLING_DOUBT 0.04 /* as the drift, for each doubling that a step is from those seen */
#define FLAT_SHARE 0.1      /* of a step's time: prompt tokens that add less are next to free */

static bool has_prefill(const struct step_shape *shape)
{
    return shape->measures[STEP_PREFILL_TOKENS] > 0;
}

/* False for a decode that is too large for the engine's graphs. */
static bool pad(struct step_shape *shape, const struct engine *engine)
{
    float *tokens = &shape->measures[STEP_DECODE_TOKENS];

    if (has_prefill(shape) || !engine->graph_sizes[0])
        return true;

    int32_t size = engine_graph_size(engine, *tokens);
    *tokens = size ? (float)size : *tokens;
    return size;
}

/* Goes through the steps, and knows of each what those before it left. */
struct walk {
    struct spool_cursor steps;
    const struct engine *engine;
    struct batch previous, before_previous;
    struct step_shape shape;
    double own_ns, gap_ns;
    bool has_graph;
};

static struct walk walk_start(const struct observed *observed, const struct engine *engine)
{
    return (struct walk){ spool_open(&observed->steps), engine, { .scheduler = -1 } };
}

static bool walk_next(struct walk *walk)
{
    const struct observed_step *step = spool_next(&walk->steps);

    if (!step)
        return false;

    const struct batch *batch = &step->batch, *previous = &walk->previous;
    bool follows = batch->scheduler == previous->scheduler && batch->step == previous->step + 1;
    const struct batch *awaited = batch_is_overlapped(batch) ? &walk->before_previous : previous;

    walk->shape = step->shape;
    walk->has_graph = pad(&walk->shape, walk->engine);
    walk->own_ns = (double)(batch->done_ns - batch->begin_ns);
    /* Without a decode, the engine may have been idle. The last gap then stands for this one. */
    if (follows && batch->decode_size && previous->decode_size && awaited->decode_size)
        walk->gap_ns = (double)MAX(batch->start_ns - awaited->done_ns, 0);
    walk->before_previous = follows ? *previous : (struct batch){ 0 };
    walk->previous = *batch;
    return true;
}

static int octave_of(const struct step_shape *shape, enum step_measure measure)
{
    float tokens = shape->measures[measure];

    return tokens < 1 ? 0 : MIN(1 + ilogbf(tokens), SIZE_OCTAVES - 1);
}

/* Decodes alone say nothing of steps with a prefill, nor those of decodes. */
static void note_seen(struct timing *timing, int decodes, int prefill)
{
    for (int d = 0; d < SIZE_OCTAVES; d++)
        for (int p = prefill ? 1 : 0; p < (prefill ? SIZE_OCTAVES : 1); p++)
            timing->novelty[d][p] = MIN(timing->novelty[d][p], abs(d - decodes) + abs(p - prefill));
}

static void fit(struct timing *timing, struct walk walk)
{
    uint32_t seen[SIZE_OCTAVES][SIZE_OCTAVES] = { 0 };

    memset(timing->novelty, NOVELTY_MAX, sizeof(timing->novelty));
    while (walk_next(&walk)) {
        const struct batch *batch = &walk.previous;
        int decodes = octave_of(&walk.shape, STEP_DECODE_TOKENS);
        int prefill = octave_of(&walk.shape, STEP_PREFILL_TOKENS);

        if (++seen[decodes][prefill] == SEEN_OFTEN)
            note_seen(timing, decodes, prefill);
        step_cost_add(&timing->cost, &walk.shape, walk.own_ns);
        timing->most_decodes = fmax(timing->most_decodes, batch->decode_size);
        timing->most_prefill_tokens = fmax(timing->most_prefill_tokens, batch->prefill_tokens);
        timing->has_left_graphs |= !walk.has_graph;
    }
    step_cost_fit(&timing->cost);
}

static bool are_next_to_free(struct step_cost *cost, double prefill_tokens)
{
    struct step_shape shape = { 0 };
    double added_ns = 0;

    step_shape_add(&shape, true, prefill_tokens, prefill_tokens);
    for (enum step_measure measure = 0; measure < STEP_MEASURES; measure++)
        added_ns += cost->law_ns[measure] * shape.measures[measure];
    return added_ns < FLAT_SHARE * step_cost_estimate(cost, &shape).ns;
}

static double deviation_of_logs(const double *taken_ns, const double *due_ns)
{
    struct tally logs = { 0 }, squares = { 0 };

    for (int i = 0; i < DRIFT_BLOCKS; i++)
        tally_add(&logs, log(ratio(taken_ns[i], due_ns[i])));
    for (int i = 0; i < DRIFT_BLOCKS; i++)
        tally_add(&squares, pow(log(ratio(taken_ns[i], due_ns[i])) - tally_mean(&logs), 2));
    return sqrt(tally_mean(&squares));
}

static bool keep_residuals(struct timing *timing, struct walk walk, size_t count)
{
    double taken_ns[DRIFT_BLOCKS] = { 0 }, due_ns[DRIFT_BLOCKS] = { 0 };
    size_t stride = 1 + count / RESIDUALS_MAX;

    for (size_t i = 0; walk_next(&walk); i++) {
        if (i % stride || !(walk.own_ns >= 1))
            continue;

        double ns = step_cost_estimate(&timing->cost, &walk.shape).ns;
        double factor = fmin(walk.own_ns / ns, FACTOR_MAX);
        struct residual residual = { (float)factor, (float)(walk.own_ns - factor * ns),
                                     (float)walk.gap_ns };

        taken_ns[i * DRIFT_BLOCKS / count] += factor * ns;
        due_ns[i * DRIFT_BLOCKS / count] += ns;
        if (!vector_push(&timing->residuals[has_prefill(&walk.shape)], residual))
            return false;
    }
    timing->drift = fmax(deviation_of_logs(taken_ns, due_ns), DRIFT_MIN);
    return true;
}

struct timing *timing_new(const struct observed *observed, const struct engine *engine)
{
    AUTO(timing) timing = calloc(1, sizeof(*timing));

    if (!timing)
        return NULL;
    fit(timing, walk_start(observed, engine));
    timing->is_under_roofline = are_next_to_free(&timing->cost, timing->most_prefill_tokens);
    return keep_residuals(timing, walk_start(observed, engine), observed->steps.count)
               ? TAKE(timing)
               : NULL;
}

void timing_free(struct timing *timing)
{
    for (size_t i = 0; timing && i < LENGTH(timing->residuals); i++)
        vector_clear(&timing->residuals[i]);
    free(timing);
}

struct step_clock step_clock_start(struct timing *timing, const struct engine *engine,
                                   struct luck luck, struct random *random)
{
    struct step_clock clock = { timing, engine, exp(luck.slowness * timing->drift), luck.surprise };

    for (size_t i = 0; i < LENGTH(clock.next); i++)
        clock.next[i] = random_below(random, timing->residuals[i].count);
    return clock;
}

static struct residual next_residual(struct step_clock *clock, bool has_prefill)
{
    size_t count = clock->timing->residuals[has_prefill].count;

    if (!count)
        return (struct residual){ 1 };
    return clock->timing->residuals[has_prefill].items[clock->next[has_prefill]++ % count];
}

/* With the worst luck, the roofline lies just past the largest step that was seen. */
static double due_ns(const struct step_clock *clock, const struct step_shape *shape)
{
    struct timing *timing = clock->timing;
    struct step_estimate due = step_cost_estimate(&timing->cost, shape);

    if (!timing->is_under_roofline || clock->surprise <= 0 ||
        shape->measures[STEP_PREFILL_TOKENS] <= timing->most_prefill_tokens)
        return due.ns;
    return due.ns * pow(due.most_ns / due.ns, clock->surprise / LUCK_AT_EDGE);
}

struct step_time step_clock_next(struct step_clock *clock, struct step_shape shape)
{
    bool has_graph = pad(&shape, clock->engine);
    struct residual residual = next_residual(clock, has_prefill(&shape));
    int novelty = clock->timing->novelty[octave_of(&shape, STEP_DECODE_TOKENS)]
                                        [octave_of(&shape, STEP_PREFILL_TOKENS)];
    double ns = due_ns(clock, &shape) * residual.factor * clock->slowness;

    if (novelty)
        ns *= exp(novelty * clock->surprise * DOUBLING_DOUBT);
    return (struct step_time){
        (int64_t)fmin(ns + residual.stall_ns, 3600.0 * NS_PER_S),
        (int64_t)fmin(residual.gap_ns * clock->slowness, 3600.0 * NS_PER_S),
        novelty > 0,
        !has_graph && !clock->timing->has_left_graphs,
    };
}
