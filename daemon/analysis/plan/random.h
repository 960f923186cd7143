/* Seeded, so that the same question always gets the same plan. */
#pragma once

#include <math.h>

#include "proto/hash.h"

struct random {
    uint64_t seed, draws;
};

static inline uint64_t random_next(struct random *random)
{
    return hash_mix(hash_mix(random->seed, 0), hash_mix(++random->draws, 0));
}

/* From 0 to below 1. */
static inline double random_share(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

static inline size_t random_below(struct random *random, size_t end)
{
    return (size_t)(random_share(random) * (double)end);
}

/* With a mean of 1. */
static inline double random_exponential(struct random *random)
{
    return -log1p(-random_share(random));
}
