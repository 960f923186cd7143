#include "analysis/statistics.h"

#include <string.h>
#include <sys/param.h>

#define BIN_BITS_MIN 6
#define BIN_BITS_MAX 12
#define FEW 8
#define RANKS (2 * PERCENTILE_COUNT) /* a percentile lies between two values */

const char *const percentile_names[] = { [P50] = "p50", [P90] = "p90", [P99] = "p99", NULL };

/* Where a percentile lies among sorted values: `fraction` of the way from `lower` to `upper`. */
struct position {
    uint64_t lower, upper;
    double fraction;
};

/* As numpy's default, linear method has it. `count` is not 0. */
static struct position percentile_position(enum percentile percentile, uint64_t count)
{
    static const uint64_t percents[] = { [P50] = 50, [P90] = 90, [P99] = 99 };
    uint64_t hundredths = (count - 1) * percents[percentile];

    return (struct position){ .lower = hundredths / 100,
                              .upper = (hundredths + 99) / 100,
                              .fraction = (double)(hundredths % 100) / 100 };
}

/* Hoare's selection. Leaves no larger value before `rank`, and no smaller one after it. */
static double select_rank(double *values, ptrdiff_t first, ptrdiff_t last, ptrdiff_t rank)
{
    uint64_t random = 1;

    while (first < last) {
        /* A pivot in a fixed place is slow on values that rise and then fall, as load does. */
        random = random * 6364136223846793005U + 1442695040888963407U;
        double pivot = values[first + (ptrdiff_t)(random >> 16) % (last - first + 1)];
        ptrdiff_t left = first, right = last;

        while (left <= right) {
            while (values[left] < pivot)
                left++;
            while (values[right] > pivot)
                right--;
            if (left <= right) {
                double swapped = values[left];

                values[left++] = values[right];
                values[right--] = swapped;
            }
        }
        if (rank > right)
            first = left;
        if (rank < left)
            last = right;
    }
    return values[rank];
}

/* Among a few, such as the ranks of a step, counting takes no branch that could be mispredicted. */
static double count_to_rank(const double *values, size_t count, size_t rank)
{
    double found = -INFINITY;

    for (size_t i = 0; i < count; i++) {
        size_t smaller = 0;

        for (size_t j = 0; j < count; j++)
            smaller += values[j] < values[i];

        double candidate = smaller <= rank ? values[i] : -INFINITY;
        found = MAX(found, candidate);
    }
    return found;
}

double select_lower_median(double *values, size_t count)
{
    if (count <= FEW)
        return count_to_rank(values, count, (count - 1) / 2);
    return select_rank(values, 0, (ptrdiff_t)count - 1, (ptrdiff_t)(count - 1) / 2);
}

/* A value's place among the sorted ones, and once it is found, the value. */
struct rank {
    uint64_t place;
    double value;
};

/* Integers in the order of the doubles that they stand for. Both zeroes have one. */
static uint64_t key_of(double value)
{
    uint64_t bits;

    value += 0.0;
    memcpy(&bits, &value, sizeof(bits));
    return bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

static int bit_length(uint64_t number)
{
    return 64 - __builtin_clzll(number | 1);
}

struct histogram {
    uint64_t low, width; /* it counts the keys from `low` to `low + width` */
    unsigned shift;
    struct bin {
        uint64_t count;
        double min, max;
    } bins[];
};

static inline void histogram_add(struct histogram *histogram, double value, uint64_t times)
{
    uint64_t offset = key_of(value) - histogram->low;

    if (offset > histogram->width)
        return;

    struct bin *bin = &histogram->bins[offset >> histogram->shift];
    bin->min = bin->count ? MIN(bin->min, value) : value;
    bin->max = bin->count ? MAX(bin->max, value) : value;
    bin->count += times;
}

/*
 * Selection among more values than fit in memory. Finds the ranks that lie in `range`, which so
 * many values precede. One pass spreads the range over a histogram, and each bin that holds a rank
 * is searched likewise until its values are all equal: three levels as a rule, and eleven at most.
 */
// NOLINTNEXTLINE(misc-no-recursion)
static bool select_in_passes(const struct values *values, struct bin range, uint64_t before,
                             struct rank ranks[static RANKS])
{
    bool is_wanted = false;

    for (struct rank *rank = ranks; rank < ranks + RANKS; rank++)
        if (rank->place >= before && rank->place - before < range.count) {
            rank->value = range.min;
            is_wanted = true;
        }
    if (!is_wanted || range.min == range.max)
        return true;

    int bits = bit_length(values->single.count + values->repeated.count);
    bits = MIN(MAX(bits, BIN_BITS_MIN), BIN_BITS_MAX);

    AUTO_FREE struct histogram *histogram =
        calloc(1, sizeof(*histogram) + (sizeof(struct bin) << bits));
    if (!histogram)
        return false;
    histogram->low = key_of(range.min);
    histogram->width = key_of(range.max) - histogram->low;
    histogram->shift = MAX(bit_length(histogram->width) - bits, 0);
    SPOOL_FOREACH (value, &values->single)
        histogram_add(histogram, *value, 1);
    SPOOL_FOREACH (each, &values->repeated)
        histogram_add(histogram, each->value, each->times);
    for (const struct bin *bin = histogram->bins; bin < histogram->bins + (1 << bits); bin++) {
        if (bin->count > 0 && !select_in_passes(values, *bin, before, ranks))
            return false;
        before += bin->count;
    }
    return true;
}

static bool select_ranks(struct values *values, struct rank ranks[static RANKS])
{
    const struct tally *all = &values->tally;
    uint64_t first = 0;

    if (values->single.any.tail_count < all->count)
        return select_in_passes(values, (struct bin){ all->count, all->min, all->max }, 0, ranks);
    for (size_t i = 0; i < RANKS; i++) {
        ranks[i].value = select_rank(values->single.tail, first, all->count - 1, ranks[i].place);
        first = ranks[i - i % 2].place;
    }
    return true;
}

static bool describe(struct values *values, struct distribution *ret)
{
    const struct tally *all = &values->tally;
    struct rank ranks[RANKS];

    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++) {
        struct position at = percentile_position(p, all->count);

        ranks[2 * p] = (struct rank){ at.lower };
        ranks[2 * p + 1] = (struct rank){ at.upper };
    }
    if (!select_ranks(values, ranks))
        return false;

    *ret = (struct distribution){ all->count, tally_mean(all), all->min, all->max };
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++) {
        double lower = ranks[2 * p].value, upper = ranks[2 * p + 1].value;

        ret->percentiles[p] = lower + (upper - lower) * percentile_position(p, all->count).fraction;
    }
    return true;
}

void values_add_repeated(struct values *values, double value, uint64_t times)
{
    if (times == 1) {
        values_add(values, value);
        return;
    }
    tally_add(&values->tally, value);
    values->tally.count += times - 1;
    values->tally.sum += value * (double)(times - 1);
    if (!spool_push(&values->repeated, (struct repeated_value){ value, times }))
        values->is_out_of_memory = true;
}

bool values_finish(struct values *values, struct distribution *ret)
{
    bool is_whole = !values->is_out_of_memory;

    *ret = DISTRIBUTION_EMPTY;
    if (is_whole && values->tally.count > 0)
        is_whole = describe(values, ret);
    values_clear(values);
    return is_whole;
}

void values_clear(struct values *values)
{
    spool_clear(&values->single);
    spool_clear(&values->repeated);
    *values = (struct values){ 0 };
}

struct distribution distribution_in_unit(struct distribution distribution, double unit)
{
    distribution.mean /= unit;
    distribution.min /= unit;
    distribution.max /= unit;
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++)
        distribution.percentiles[p] /= unit;
    return distribution;
}
