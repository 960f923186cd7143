/* Arithmetic on values that fit in memory. No I/O. NAN stands for unknown throughout. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/vector.h"

enum percentile {
    P50,
    P90,
    P99,
    PERCENTILE_COUNT
};

struct distribution {
    uint64_t count;
    double mean, min, max;
    double percentiles[PERCENTILE_COUNT];
};

#define DISTRIBUTION_EMPTY ((struct distribution){ 0, NAN, NAN, NAN, { NAN, NAN, NAN } })

/* Where a percentile lies among sorted values: `fraction` of the way from `lower` to `upper`. */
struct position {
    uint64_t lower, upper;
    double fraction;
};

/* As numpy's default, linear method has it. `count` is not 0. */
struct position percentile_position(enum percentile percentile, uint64_t count);

/* Of two middle values, the smaller. Reorders them, in linear time. `count` is not 0. */
double select_lower_median(double *values, size_t count);

/* A bag of values. All zeroes is an empty one. */
struct values {
    VECTOR(double) all;
    bool is_out_of_memory; /* checked once, by values_finish() */
};

/* Ignores NAN. */
static inline void values_add(struct values *values, double value)
{
    if (!isnan(value) && !vector_push(&values->all, value))
        values->is_out_of_memory = true;
}

/* Describes the values and frees them. False if memory ran out while they were added. */
bool values_finish(struct values *values, struct distribution *ret);

/* Count, mean and extremes alone, in constant memory. All zeroes is an empty one. */
struct tally {
    uint64_t count;
    double sum, min, max;
};

/* Ignores NAN. */
static inline void tally_add(struct tally *tally, double value)
{
    if (isnan(value))
        return;
    if (tally->count == 0 || value < tally->min)
        tally->min = value;
    if (tally->count == 0 || value > tally->max)
        tally->max = value;
    tally->sum += value;
    tally->count++;
}

static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

static inline double tally_mean(const struct tally *tally)
{
    return ratio(tally->sum, (double)tally->count);
}

static inline double tally_max(const struct tally *tally)
{
    return tally->count ? tally->max : NAN;
}

/* The sum of no values is unknown. */
static inline double tally_sum(const struct tally *tally)
{
    return tally->count ? tally->sum : NAN;
}
