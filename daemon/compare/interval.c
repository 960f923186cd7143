#include "compare/interval.h"

#include <math.h>

#define BLOCK_OBSERVATIONS_MIN 2

/* For a percentile to mean anything, five observations must lie beyond it. */
static const size_t observations_min[PERCENTILE_COUNT] = { [P50] = 10, [P90] = 50, [P99] = 500 };

static int by_time(const void *a, const void *b)
{
    const struct observation *left = a, *right = b;

    return ORDER(left->time_ns, right->time_ns);
}

static double statistic_of(const struct observation *items, size_t count, int statistic)
{
    struct values values = { 0 };
    struct distribution distribution;

    for (size_t i = 0; i < count; i++)
        values_add(&values, items[i].value);
    if (!values_finish(&values, &distribution))
        return NAN;
    return statistic == STATISTIC_MEAN ? distribution.mean : distribution.percentiles[statistic];
}

/* Around the overall figure, not the blocks' mean: a block's bias then widens the interval. */
double relative_variance(const double blocks[static BLOCKS], double overall)
{
    double squares = 0;

    for (int i = 0; i < BLOCKS; i++)
        squares += blocks[i] == overall ? 0 : pow(blocks[i] / overall - 1, 2);
    return squares / BLOCKS / (BLOCKS - 1);
}

double block_variance(observations *sample, int statistic)
{
    size_t count = sample->count;
    double blocks[BLOCKS];

    if (count < BLOCKS * BLOCK_OBSERVATIONS_MIN ||
        (statistic != STATISTIC_MEAN && count < observations_min[statistic]))
        return NAN;
    vector_sort(sample, by_time);
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t start = count * i / BLOCKS, end = count * (i + 1) / BLOCKS;

        blocks[i] = statistic_of(sample->items + start, end - start, statistic);
    }
    return relative_variance(blocks, statistic_of(sample->items, count, statistic));
}

/* The 97.5th percentile of Student's t, for one degree of freedom or more. */
static double t_quantile(double degrees)
{
    static const double few[] = { 12.706, 4.303, 3.182, 2.776, 2.571, 2.447 };
    size_t whole = (size_t)fmax(degrees, 1);

    if (whole < LENGTH(few))
        return few[whole - 1] * pow(few[whole] / few[whole - 1], degrees - (double)whole);
    return 1.96 + 2.372 / degrees + 2.823 / pow(degrees, 2) + 2.556 / pow(degrees, 3);
}

/* In logarithms, where a ratio is a difference. */
struct log_mean {
    double mean, variance, degrees;
};

static struct log_mean side_of(const struct estimate *runs, size_t count)
{
    double n = (double)count, mean = 0, within = 0, between = 0;

    for (size_t i = 0; i < count; i++) {
        mean += log(runs[i].value) / n;
        within += runs[i].relative_variance / n;
    }
    if (count == 1)
        return (struct log_mean){ mean, within, BLOCKS - 1 };
    for (size_t i = 0; i < count; i++)
        between += pow(log(runs[i].value) - mean, 2) / (n - 1);

    /* A few runs can agree by luck, but are never surer than each is of itself. */
    return (struct log_mean){ mean, fmax(between, within) / n, n - 1 };
}

struct difference difference_between(const struct estimate *a_runs, size_t a_count,
                                     const struct estimate *b_runs, size_t b_count)
{
    struct log_mean a = side_of(a_runs, a_count), b = side_of(b_runs, b_count);
    struct difference difference = { exp(a.mean), exp(b.mean), NAN, NAN, NAN };
    double variance = a.variance + b.variance, change = b.mean - a.mean;

    if (difference.a == 0 && difference.b == 0)
        return (struct difference){ 0 };
    if (isfinite(change) || change == -INFINITY) /* B is 0: all of A has gone */
        difference.change = expm1(change);
    if (!isfinite(change) || !isfinite(variance))
        return difference;

    /* Welch's interval. */
    double degrees =
        pow(variance, 2) / (pow(a.variance, 2) / a.degrees + pow(b.variance, 2) / b.degrees);
    double margin = isfinite(degrees) ? t_quantile(degrees) * sqrt(variance) : 0;
    difference.low = expm1(change - margin);
    difference.high = expm1(change + margin);
    return difference;
}

enum gate_result difference_gate(const struct difference *difference, int sign, double limit)
{
    double least = sign > 0 ? difference->low : -difference->high;
    double most = sign > 0 ? difference->high : -difference->low;

    if (most <= limit)
        return GATE_PASS;
    return sign * difference->change > limit && least > 0 ? GATE_FAIL : GATE_INCONCLUSIVE;
}
