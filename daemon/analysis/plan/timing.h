/* How long a replayed step takes: the step-cost model's median, times the scatter that was seen. */
#pragma once

#include "analysis/plan/observed.h"
#include "analysis/plan/random.h"

/* How a real step differed from the model. */
struct residual {
    float factor, stall_ns;
    float gap_ns; /* that the host then took before the next one */
};

#define SIZE_OCTAVES 26

struct timing {
    struct step_cost cost;
    VECTOR(struct residual) residuals[2]; /* of decodes, and of steps with a prefill; in order */
    double drift; /* how much a rerun's speed may differ: the standard deviation of its logarithm */
    double most_decodes, most_prefill_tokens;
    /* By a step's decode and prefill tokens: how many doublings it is from any size seen often. */
    uint8_t novelty[SIZE_OCTAVES][SIZE_OCTAVES];
    bool has_left_graphs;   /* a decode was larger than any graph */
    bool is_under_roofline; /* the most prompt tokens cost next to nothing, which cannot go on */
};

/* NULL without memory. */
struct timing *timing_new(const struct observed *observed, const struct engine *engine);
void timing_free(struct timing *timing);
DEFINE_AUTO(timing)

#define LUCK_AT_EDGE 1.645 /* standard deviations, at either end of a 90 % interval */

/* One replay's fortune with what is not known. The first two are in standard deviations. */
struct luck {
    double slowness;
    double surprise; /* the slowness of steps unlike those seen */
    uint64_t seed;
};

/* A replay's place among the residuals. It takes them in order, so slow spells stay spells. */
struct step_clock {
    struct timing *timing;
    const struct engine *engine;
    double slowness, surprise;
    size_t next[2];
};

struct step_time {
    int64_t ns, gap_ns;
    bool is_unseen;   /* no recorded steps were of about its size */
    bool lacks_graph; /* and no recorded decode did */
};

struct step_clock step_clock_start(struct timing *timing, const struct engine *engine,
                                   struct luck luck, struct random *random);
struct step_time step_clock_next(struct step_clock *clock, struct step_shape shape);
