/* Exact statistics of any number of values. NAN stands for unknown throughout. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/spool.h"

enum percentile {
    P50,
    P90,
    P99,
    PERCENTILE_COUNT
};

extern const char *const percentile_names[PERCENTILE_COUNT + 1]; /* ends with NULL */

struct distribution {
    uint64_t count;
    double mean, min, max;
    double percentiles[PERCENTILE_COUNT];
};

#define DISTRIBUTION_EMPTY ((struct distribution){ 0, NAN, NAN, NAN, { NAN, NAN, NAN } })

/* Of the same values in a unit that is so many times as large. */
struct distribution distribution_in_unit(struct distribution distribution, double unit);

/* Of two middle values, the smaller. It may reorder them, and takes linear time. `count` is not 0.
 */
double select_lower_median(double *values, size_t count);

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

struct repeated_value {
    double value;
    uint64_t times;
};

/* The values of a distribution. All zeroes is an empty one. */
struct values {
    struct tally tally;
    SPOOL(double) single;
    SPOOL(struct repeated_value) repeated;
    bool is_out_of_memory; /* checked once, by values_finish() */
};

/* Ignores NAN. */
static inline void values_add(struct values *values, double value)
{
    tally_add(&values->tally, value);
    if (!isnan(value) && !spool_push(&values->single, value))
        values->is_out_of_memory = true;
}

/* `value` is a number, and `times` is not 0. */
void values_add_repeated(struct values *values, double value, uint64_t times);

/* Describes the values and frees them. False if memory ran out. */
bool values_finish(struct values *values, struct distribution *ret);
void values_clear(struct values *values);
