/* Percentiles of durations in fixed memory: to 3 %, from 16 µs to over an hour. */
#pragma once

#include <stdint.h>

#define SPREAD_BINS (29 * 16) /* sixteen for each doubling */

/* All zeroes is an empty one. */
struct spread {
    uint32_t bins[SPREAD_BINS];
};

void spread_add(struct spread *spread, int64_t ns);
void spread_merge(struct spread *into, const struct spread *from);
uint64_t spread_count(const struct spread *spread);

/* By the nearest rank. NAN if it is empty. */
double spread_percentile_ms(const struct spread *spread, unsigned percent);
