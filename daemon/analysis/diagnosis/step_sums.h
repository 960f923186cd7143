/*
 * Each step's time by cause, and running sums of that over a replica's steps. What any stretch of
 * time held is the difference of two readings, however many steps it spans.
 */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "session/charging.h"

struct step_split {
    int64_t gap[SUM_COUNT], work[SUM_COUNT]; /* before the step's beginning, and after it */
};

void step_split(const struct step *step, struct step_split *ret);

struct step_sums {
    const struct replica *replica;
    int64_t *before[SUM_COUNT]; /* for each step, and past the last; NULL if it would be all 0 */
    uint8_t used[SUM_COUNT], used_count; /* those that are not NULL, in order */
    const struct step *split_step;
    struct step_split split;
};

/* The steps must be loaded, and have their claims. False without memory. */
bool step_sums_make(struct step_sums *sums, const struct replica *replica);
void step_sums_clear(struct step_sums *sums);

/* The sums up to a moment. Only the used ones are ever set. */
struct sums_reading {
    int64_t time_ns;
    uint32_t step; /* as replica_step_at() */
    int64_t sums[SUM_COUNT];
};

/* It is quick if the moment lies a little after `near`, a step. */
void step_sums_read(struct step_sums *sums, int64_t time_ns, uint32_t near,
                    struct sums_reading *ret);
