#include "collect/watch/step_model.h"

#include <math.h>
#include <stddef.h>

#define WARM_UP_STEPS 50
#define SLOW_FACTOR 2.5
#define SLOW_MARGIN_NS 50e6
#define SAME_SHAPE 0.15f /* as a logarithm: within 16 % in every measure */
#define ECHO_STEPS 3
#define SAME_TIME 0.5f
#define SIZE_WEIGHT 12 /* engines change their ways at certain batch sizes */
#define MEMORY 16      /* steps over which a shape's time is averaged */

/* Below these, a measure adds little to what every step costs anyway. */
static const double floors[STEP_MEASURES] = { 64, 1 << 20, 16, 1 << 15 };

static struct step_shape shape_of(const struct step_load *step)
{
    struct step_shape shape = { .weight = 1 };

    for (int i = 0; i < STEP_MEASURES; i++)
        shape.log_measures[i] = (float)log(step->measures[i] + floors[i]);
    /* However small, a prefill may take the step off its captured graph. */
    shape.log_measures[STEP_MEASURES] = step->measures[STEP_PREFILL_TOKENS] ? 3 : 0;
    return shape;
}

/* The logarithm of how much larger `a` is than `b`, where it is most so; at least 0. */
static float excess(const struct step_shape *a, const struct step_shape *b)
{
    float most = 0;

    for (int i = 0; i <= STEP_MEASURES; i++)
        if (a->log_measures[i] - b->log_measures[i] > most)
            most = a->log_measures[i] - b->log_measures[i];
    return most;
}

static float distance(const struct step_shape *a, const struct step_shape *b)
{
    float sizes_apart =
        fabsf(a->log_measures[STEP_DECODE_TOKENS] - b->log_measures[STEP_DECODE_TOKENS]);

    return excess(a, b) + excess(b, a) + SIZE_WEIGHT * sizes_apart;
}

static size_t nearest(const struct step_model *model, const struct step_shape *shape)
{
    float least = INFINITY;
    size_t best = 0;

    for (size_t i = 0; i < model->count; i++) {
        float apart = distance(shape, &model->shapes[i]);

        if (apart < least) {
            least = apart;
            best = i;
        }
    }
    return best;
}

static double expect(const struct step_model *model, const struct step_shape *shape,
                     const struct step_shape *similar)
{
    return model->steps < WARM_UP_STEPS ? 0 : expf(similar->log_ns + excess(shape, similar));
}

double step_model_expected_ns(const struct step_model *model, const struct step_load *step)
{
    struct step_shape shape = shape_of(step);

    return expect(model, &shape, &model->shapes[nearest(model, &shape)]);
}

static struct step_shape *make_room(struct step_model *model)
{
    struct step_shape *stalest = model->shapes;

    if (model->count < STEP_MODEL_SHAPES)
        return &model->shapes[model->count++];
    for (struct step_shape *shape = model->shapes; shape < model->shapes + model->count; shape++)
        if (shape->last_step < stalest->last_step)
            stalest = shape;
    return stalest;
}

/* What happens again at once is no stall, but how such steps are. */
static bool is_echo(const struct step_model *model, const struct step_shape *shape)
{
    const struct step_shape *suspect = &model->suspect;

    return shape->last_step - suspect->last_step <= ECHO_STEPS &&
           distance(shape, suspect) <= SAME_SHAPE &&
           fabsf(shape->log_ns - suspect->log_ns) <= SAME_TIME;
}

bool step_model_observe(struct step_model *model, const struct step_load *step, double ns)
{
    struct step_shape shape = shape_of(step), *similar = &model->shapes[nearest(model, &shape)];
    double expected_ns = expect(model, &shape, similar);
    bool is_slow =
        expected_ns && ns > SLOW_FACTOR * expected_ns && ns > expected_ns + SLOW_MARGIN_NS;

    shape.log_ns = (float)log(ns);
    shape.last_step = ++model->steps;
    if (is_slow && !is_echo(model, &shape)) {
        model->suspect = shape;
        return true;
    }
    if (is_slow || !model->count || distance(&shape, similar) > SAME_SHAPE) {
        *make_room(model) = shape;
        return false;
    }
    similar->weight += similar->weight < MEMORY;
    similar->log_ns += (shape.log_ns - similar->log_ns) / (float)similar->weight;
    similar->last_step = shape.last_step;
    return false;
}
