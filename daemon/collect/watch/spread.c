#include "collect/watch/spread.h"

#include <math.h>
#include <sys/param.h>

#include "proto/clock.h"

#define STEP_BITS 4
#define STEPS (1u << STEP_BITS)

/* A bin is a number of microseconds, cut down to its highest five bits and their place. */
static unsigned bin_of(uint32_t us)
{
    unsigned shift = us < STEPS ? 0 : 31 - __builtin_clz(us) - STEP_BITS;

    return shift * STEPS + (us >> shift);
}

static double middle_us(unsigned bin)
{
    unsigned shift = bin < STEPS ? 0 : bin / STEPS - 1;

    return (bin - shift * STEPS + 0.5) * (1u << shift);
}

void spread_add(struct spread *spread, int64_t ns)
{
    if (ns >= 0)
        spread->bins[bin_of((uint32_t)MIN(ns / NS_PER_US, (int64_t)UINT32_MAX))]++;
}

void spread_merge(struct spread *into, const struct spread *from)
{
    for (unsigned bin = 0; bin < SPREAD_BINS; bin++)
        into->bins[bin] += from->bins[bin];
}

uint64_t spread_count(const struct spread *spread)
{
    uint64_t count = 0;

    for (unsigned bin = 0; bin < SPREAD_BINS; bin++)
        count += spread->bins[bin];
    return count;
}

double spread_percentile_ms(const struct spread *spread, unsigned percent)
{
    uint64_t rank = (spread_count(spread) * percent + 99) / 100, seen = 0;

    for (unsigned bin = 0; rank && bin < SPREAD_BINS; bin++) {
        seen += spread->bins[bin];
        if (seen >= rank)
            return middle_us(bin) / 1000;
    }
    return NAN;
}
