#include "analysis/sieve.h"

#include <errno.h>

#define BIN_BITS 11
#define BINS (1 << BIN_BITS)

/* The first pass knows no range, so its bins are a floating-point number's top bits. */
#define MANTISSA_BITS 5

static unsigned first_pass_bin(uint64_t value)
{
    unsigned exponent = 63 - __builtin_clzll(value | 1 << MANTISSA_BITS) - MANTISSA_BITS;

    return (exponent << MANTISSA_BITS) + (unsigned)(value >> exponent);
}

static struct sieve_range first_pass_range(unsigned bin)
{
    unsigned exponent = bin >> MANTISSA_BITS ? (bin >> MANTISSA_BITS) - 1 : 0;

    return (struct sieve_range){ (uint64_t)(bin - (exponent << MANTISSA_BITS)) << exponent,
                                 exponent };
}

static unsigned bin_width_bits(struct sieve_range range)
{
    return range.bits > BIN_BITS ? range.bits - BIN_BITS : 0;
}

static struct sieve_range bin_range(struct sieve_range whole, unsigned bin)
{
    unsigned bits = bin_width_bits(whole);

    return (struct sieve_range){ whole.low + ((uint64_t)bin << bits), bits };
}

/* The index of the histogram over `range`. Neighbouring ranks mostly share one. */
static unsigned open_histogram(struct sieve *sieve, struct sieve_range range)
{
    for (unsigned i = 0; i < sieve->histogram_count; i++)
        if (sieve->histograms[i].range.low == range.low)
            return i;

    uint64_t *bins = calloc(BINS, sizeof(*bins));
    if (!bins) {
        sieve->is_out_of_memory = true;
        return 0;
    }
    sieve->histograms[sieve->histogram_count] = (struct sieve_histogram){ range, bins };
    return sieve->histogram_count++;
}

static void add_in_first_pass(struct sieve *sieve, uint64_t value, uint64_t times)
{
    if (sieve->histogram_count == 0)
        open_histogram(sieve, (struct sieve_range){ 0 });
    if (sieve->is_out_of_memory)
        return;
    sieve->histograms[0].bins[first_pass_bin(value)] += times;
    tally_add(&sieve->tally, (double)value);
    sieve->tally.count += times - 1;
    sieve->tally.sum += (double)value * (double)(times - 1);
}

void sieve_add(struct sieve *sieve, uint64_t value, uint64_t times)
{
    if (sieve->pass == 0) {
        add_in_first_pass(sieve, value, times);
        return;
    }
    for (unsigned i = 0; i < sieve->histogram_count; i++) {
        struct sieve_histogram *histogram = &sieve->histograms[i];
        uint64_t offset = value - histogram->range.low;

        if (offset >> histogram->range.bits == 0)
            histogram->bins[offset >> bin_width_bits(histogram->range)] += times;
    }
}

static void choose_ranks(struct sieve *sieve)
{
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++) {
        struct position at = percentile_position(p, sieve->tally.count);

        sieve->ranks[2 * p].rank = at.lower;
        sieve->ranks[2 * p + 1].rank = at.upper;
    }
}

static void narrow(const struct sieve *sieve, struct sieve_rank *wanted)
{
    const uint64_t *bins = sieve->histograms[wanted->histogram].bins;
    unsigned bin = 0;

    while (bin < BINS - 1 && wanted->rank >= bins[bin])
        wanted->rank -= bins[bin++];
    wanted->range = sieve->pass == 0 ? first_pass_range(bin) : bin_range(wanted->range, bin);
}

int sieve_next_pass(struct sieve *sieve)
{
    if (sieve->is_out_of_memory)
        return -ENOMEM;
    if (sieve->tally.count == 0)
        return 0;
    if (sieve->pass == 0)
        choose_ranks(sieve);
    for (size_t i = 0; i < LENGTH(sieve->ranks); i++)
        if (sieve->pass == 0 || sieve->ranks[i].range.bits > 0)
            narrow(sieve, &sieve->ranks[i]);

    sieve_clear(sieve);
    sieve->pass++;
    for (size_t i = 0; i < LENGTH(sieve->ranks); i++)
        if (sieve->ranks[i].range.bits > 0)
            sieve->ranks[i].histogram = open_histogram(sieve, sieve->ranks[i].range);
    return sieve->is_out_of_memory ? -ENOMEM : sieve->histogram_count > 0;
}

struct distribution sieve_result(const struct sieve *sieve, double unit)
{
    const struct tally *tally = &sieve->tally;

    if (tally->count == 0)
        return DISTRIBUTION_EMPTY;

    struct distribution result = { tally->count, tally_mean(tally) / unit, tally->min / unit,
                                   tally->max / unit };
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++) {
        double lower = (double)sieve->ranks[2 * p].range.low;
        double upper = (double)sieve->ranks[2 * p + 1].range.low;
        double fraction = percentile_position(p, tally->count).fraction;

        result.percentiles[p] = (lower + (upper - lower) * fraction) / unit;
    }
    return result;
}

void sieve_clear(struct sieve *sieve)
{
    while (sieve->histogram_count > 0)
        free(sieve->histograms[--sieve->histogram_count].bins);
}
