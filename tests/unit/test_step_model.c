/*
 * A continuous-batching loop is simulated over engines whose step times follow different laws, none
 * of which the model is told. Stalls are injected, so the right answer for each step is known.
 */
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/auto.h"
#include "collect/watch/step_model.h"
#include "suite.h"

#define STEPS 20000
#define SEQUENCES_MAX 256
#define STALL_CHANCE 0.005
#define UNSEEN_SEEDS 1000 /* the model was tuned on seeds 0 to 9 */

static unsigned short seed[3];

static double between(double low, double high)
{
    return low * pow(high / low, erand48(seed));
}

struct law {
    double base_ms, token_ms, attention_ms, context_ms, noise;
    double graph_sizes_up_to; /* a larger decode, or any prefill, pays `eager_ms` to be launched */
    double eager_ms;
    bool is_roofline, is_padded;
};

static struct law draw_law(int family)
{
    return (struct law){
        .base_ms = between(4, 40),
        .token_ms = between(0.02, 0.4),
        .attention_ms = between(1e-6, 2e-5),
        .context_ms = between(1e-5, 2e-4),
        .noise = between(0.02, 0.15),
        .graph_sizes_up_to = between(16, 128),
        .eager_ms = family == 3 ? between(20, 150) : 0,
        .is_roofline = family == 1,
        .is_padded = family == 2,
    };
}

static double healthy_ms(const struct law *law, const struct step_shape *step)
{
    const float *measure = step->measures;
    double tokens = measure[STEP_PREFILL_TOKENS] + measure[STEP_DECODE_TOKENS];
    double compute = law->token_ms * (law->is_padded ? exp2(ceil(log2(tokens))) : tokens) +
                     law->attention_ms * measure[STEP_PREFILL_ATTENTION];
    double memory = law->base_ms + law->context_ms * measure[STEP_DECODE_CONTEXT];
    bool is_eager = measure[STEP_PREFILL_TOKENS] || tokens > law->graph_sizes_up_to;
    double gaussian = sqrt(-2 * log(1 - erand48(seed))) * cos(2 * M_PI * erand48(seed));

    return ((law->is_roofline ? MAX(compute, memory) : compute + memory) +
            is_eager * law->eager_ms) *
           exp(law->noise * gaussian);
}

struct load {
    double arrivals, typical_prompt, typical_output, budget;
    unsigned count;
    struct sequence {
        double prompt, length, end;
    } sequences[SEQUENCES_MAX];
};

static void admit(struct load *load, double burst)
{
    while (load->count < SEQUENCES_MAX &&
           (!load->count || erand48(seed) < load->arrivals * burst)) {
        double prompt = ceil(load->typical_prompt * between(0.2, erand48(seed) < 0.02 ? 40 : 4));

        load->sequences[load->count++] =
            (struct sequence){ prompt, 0, prompt + ceil(load->typical_output * between(0.3, 3)) };
    }
}

static struct step_shape schedule(struct load *load)
{
    struct step_shape step = { 0 };

    for (unsigned i = 0; i < load->count; i++) {
        struct sequence *sequence = &load->sequences[i];
        bool is_prefill = sequence->length < sequence->prompt;
        double tokens = is_prefill ? MIN(sequence->prompt - sequence->length,
                                         load->budget - step.measures[STEP_PREFILL_TOKENS])
                                   : 1;

        sequence->length += tokens;
        step.measures[is_prefill ? STEP_PREFILL_TOKENS : STEP_DECODE_TOKENS] += tokens;
        step.measures[is_prefill ? STEP_PREFILL_ATTENTION : STEP_DECODE_CONTEXT] +=
            tokens * sequence->length;
        if (sequence->length >= sequence->end)
            load->sequences[i--] = load->sequences[--load->count];
    }
    return step;
}

struct tally {
    unsigned caught, missed, false_alarms;
};

/* A stall makes a step 3 to 30 times as long, and longer by 100 ms at least. */
static void run_engine(int family, struct tally *tally)
{
    AUTO_FREE struct step_model *model = calloc(1, sizeof(*model));
    struct load load = { between(0.01, 0.25), between(100, 4000), between(50, 600),
                         between(512, 131072) };
    struct law law = draw_law(family);

    for (int i = 0; i < STEPS; i++) {
        admit(&load, i % 4000 > 3000 ? 3 : 1);

        struct step_shape step = schedule(&load);
        double ms = healthy_ms(&law, &step), factor = between(3, 30);
        bool is_stalled = erand48(seed) < STALL_CHANCE;
        bool is_flagged =
            step_model_observe(model, &step, 1e6 * (is_stalled ? MAX(ms * factor, ms + 100) : ms));

        tally->caught += is_stalled && is_flagged;
        tally->missed += is_stalled && !is_flagged;
        tally->false_alarms += !is_stalled && is_flagged;
    }
}

START_TEST(stalls_are_told_from_steps_that_are_merely_large)
{
    static const char *const families[] = { "additive", "roofline", "padded", "graph or eager" };

    for (size_t family = 0; family < LENGTH(families); family++) {
        struct tally tally = { 0 };

        for (int engine = 0; engine < 10; engine++) {
            seed[0] = 0x330e, seed[1] = family, seed[2] = UNSEEN_SEEDS + engine;
            run_engine(family, &tally);
        }

        double f1 = 2.0 * tally.caught / (2 * tally.caught + tally.missed + tally.false_alarms);
        printf("%s: F1 %.3f; %u caught, %u missed, %u false\n", families[family], f1, tally.caught,
               tally.missed, tally.false_alarms);
        ck_assert_double_ge(f1, 0.98);
    }
}
END_TEST

/* One step in ten is a stall. The truth is the law without its noise. */
START_TEST(estimates_follow_the_law_and_its_scatter)
{
    for (int engine = 0; engine < 20; engine++) {
        seed[0] = 0x330e, seed[1] = engine % 4, seed[2] = UNSEEN_SEEDS + engine;

        AUTO_FREE struct step_cost *cost = calloc(1, sizeof(*cost));
        struct load load = { between(0.01, 0.25), between(100, 4000), between(50, 600), 8192 };
        struct law law = draw_law(engine % 4), exact = law;
        double error = 0, scatter = 0;

        for (int i = 0; i < STEPS / 4; i++) {
            admit(&load, 1);

            struct step_shape step = schedule(&load);
            step_cost_add(cost, &step, 1e6 * healthy_ms(&law, &step) * (i % 10 ? 1 : 20));
        }
        step_cost_fit(cost);
        exact.noise = 0;
        for (int i = 0; i < 1000; i++) {
            admit(&load, 1);

            struct step_shape step = schedule(&load);
            struct step_estimate estimate = step_cost_estimate(cost, &step);
            error += fabs(log(estimate.ns / 1e6 / healthy_ms(&exact, &step))) / 1000;
            scatter += estimate.scatter / 1000;
        }
        printf("family %d: error %.3f; scatter %.3f of %.3f\n", engine % 4, error, scatter,
               law.noise);
        ck_assert_double_le(error, 0.1);
        ck_assert_double_eq_tol(scatter, law.noise, 0.07);
    }
}
END_TEST

SUITE("step_model", stalls_are_told_from_steps_that_are_merely_large,
      estimates_follow_the_law_and_its_scatter)
