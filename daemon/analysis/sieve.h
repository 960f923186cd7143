/*
 * Exact percentiles of more integers than fit in memory. No I/O.
 *
 * The caller shows the sieve the same values several times. The first pass counts them in a
 * histogram, which tells the bin of each wanted rank. Each further pass spreads only those bins
 * over a whole histogram, until they are one integer wide. Values under 2^28 take three passes.
 *
 *     do
 *         for (each value)
 *             sieve_add(sieve, value, 1);
 *     while (sieve_next_pass(sieve) > 0);
 */
#pragma once

#include "analysis/statistics.h"

#define SIEVE_RANKS (2 * PERCENTILE_COUNT) /* a percentile lies between two values */

/* The integers from `low` to `low + 2^bits - 1`. */
struct sieve_range {
    uint64_t low;
    unsigned bits;
};

/* All zeroes is a new one. */
struct sieve {
    unsigned pass;
    bool is_out_of_memory;
    struct tally tally;
    struct sieve_rank {
        struct sieve_range range; /* holds the value of this rank */
        uint64_t rank;            /* among the values in the range */
        unsigned histogram;
    } ranks[SIEVE_RANKS];
    struct sieve_histogram {
        struct sieve_range range;
        uint64_t *bins;
    } histograms[SIEVE_RANKS];
    unsigned histogram_count;
};

void sieve_add(struct sieve *sieve, uint64_t value, uint64_t times);

/* 1 if it needs another pass; 0 if it is done, after which passes change nothing; or -ENOMEM. */
int sieve_next_pass(struct sieve *sieve);

/* Of the values divided by `unit`. */
struct distribution sieve_result(const struct sieve *sieve, double unit);

void sieve_clear(struct sieve *sieve);
