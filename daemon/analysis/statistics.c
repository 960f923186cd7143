#include "analysis/statistics.h"

struct position percentile_position(enum percentile percentile, uint64_t count)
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

double select_lower_median(double *values, size_t count)
{
    return select_rank(values, 0, (ptrdiff_t)count - 1, (ptrdiff_t)(count - 1) / 2);
}

static struct distribution describe(double *values, size_t count)
{
    struct tally tally = { 0 };
    uint64_t first = 0;

    for (size_t i = 0; i < count; i++)
        tally_add(&tally, values[i]);

    struct distribution result = { count, tally_mean(&tally), tally.min, tally.max };
    for (enum percentile p = 0; p < PERCENTILE_COUNT; p++) {
        struct position at = percentile_position(p, count);
        double lower = select_rank(values, first, count - 1, at.lower);
        double upper = select_rank(values, at.lower, count - 1, at.upper);

        result.percentiles[p] = lower + (upper - lower) * at.fraction;
        first = at.lower;
    }
    return result;
}

bool values_finish(struct values *values, struct distribution *ret)
{
    *ret = values->all.count ? describe(values->all.items, values->all.count) : DISTRIBUTION_EMPTY;
    vector_clear(&values->all);
    return !values->is_out_of_memory;
}
