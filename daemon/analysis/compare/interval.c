#include "analysis/compare/interval.h"

#include <math.h>
#include <sys/param.h>

#include "analysis/compare/student.h"

#define BLOCK_OBSERVATIONS_MIN 2
#define RUNS_ADVISED_MIN 3
#define POWER 0.8

const char *const gate_result_names[] = { "pass", "inconclusive", "fail" };

/* For a percentile to mean anything, five observations must lie beyond it. */
static const size_t observations_min[PERCENTILE_COUNT] = { [P50] = 10, [P90] = 50, [P99] = 500 };

static int by_time(const void *a, const void *b)
{
    const struct observation *left = a, *right = b;

    return ORDER(left->time_ns, right->time_ns);
}

static double statistic_of(observations part, size_t first, size_t end, int statistic)
{
    struct values values = { 0 };
    struct distribution distribution;

    spool_narrow(&part, first, end);
    SPOOL_FOREACH (observation, &part)
        values_add(&values, observation->value);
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
    if (!spool_sort(sample, by_time))
        return NAN;
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = statistic_of(*sample, count * i / BLOCKS, count * (i + 1) / BLOCKS, statistic);
    return relative_variance(blocks, statistic_of(*sample, 0, count, statistic));
}

static struct log_mean side_of(const struct estimate *runs, size_t count)
{
    double n = (double)count, mean = 0, host = 0, within = 0, between = 0;

    for (size_t i = 0; i < count; i++) {
        mean += log(runs[i].value) / n;
        host += runs[i].host_effect / n;
        within += runs[i].relative_variance / n;
    }
    if (count == 1)
        return (struct log_mean){ count, mean, host, within, within, BLOCKS - 1 };
    for (size_t i = 0; i < count; i++)
        between += pow(log(runs[i].value) - mean, 2) / (n - 1);

    /* A few runs can agree by luck, but are never surer than each is of itself. */
    double seen = fmax(between, within);
    return (struct log_mean){ count, mean, host, seen, seen / n, n - 1 };
}

/*
 * What disturbs a host may last longer than a run, and then does not average out over its blocks:
 * a lone run may be as far off as any one of them, and further by what none of them shows.
 */
static void allow_for_reruns(struct log_mean *lone, const struct log_mean *other)
{
    lone->variance = BLOCKS * lone->seen_variance + pow(ASSUMED_RERUN_SPREAD, 2);
    if (other->runs > 1 && other->seen_variance > lone->variance)
        lone->variance = other->seen_variance;
}

/* Welch's, in logarithms. */
static double margin_of(const struct log_mean *a, const struct log_mean *b, double confidence)
{
    double variance = a->variance + b->variance;
    double degrees =
        pow(variance, 2) / (pow(a->variance, 2) / a->degrees + pow(b->variance, 2) / b->degrees);

    return variance > 0 ? student_margin(confidence, degrees) * sqrt(variance) : variance;
}

struct difference difference_at(struct difference difference, double confidence)
{
    const struct log_mean *a = &difference.sides[0], *b = &difference.sides[1];
    double change = b->mean - a->mean, host = b->host_effect - a->host_effect;

    if (isfinite(change) && isfinite(a->variance + b->variance)) {
        double margin = margin_of(a, b, confidence);

        difference.low = expm1(change - margin - fmax(host, 0));
        difference.high = expm1(change + margin - fmin(host, 0));
    }
    return difference;
}

static bool are_all_zero(const struct estimate *runs, size_t count)
{
    while (count > 0 && runs[count - 1].value == 0)
        count--;
    return count == 0;
}

static bool all_precede(const struct estimate *a, size_t a_count, const struct estimate *b,
                        size_t b_count)
{
    for (size_t i = 0; i < a_count; i++)
        for (size_t j = 0; j < b_count; j++)
            if (a[i].started_ns >= b[j].started_ns)
                return false;
    return true;
}

struct difference difference_between(const struct estimate *a_runs, size_t a_count,
                                     const struct estimate *b_runs, size_t b_count)
{
    struct log_mean a = side_of(a_runs, a_count), b = side_of(b_runs, b_count);
    double change = expm1(b.mean - a.mean);

    /* A host's speed drifts. Unless the sides took turns, more runs do not average that out. */
    if (!a_runs->is_input && (all_precede(a_runs, a_count, b_runs, b_count) ||
                              all_precede(b_runs, b_count, a_runs, a_count))) {
        a.variance = a.seen_variance;
        b.variance = b.seen_variance;
    }
    if (a_count == 1 && !a_runs->is_input)
        allow_for_reruns(&a, &b);
    if (b_count == 1 && !b_runs->is_input)
        allow_for_reruns(&b, &a);

    struct difference difference = {
        exp(a.mean), exp(b.mean), isfinite(change) ? change : NAN, NAN, NAN, { a, b },
    };
    if (are_all_zero(a_runs, a_count) && are_all_zero(b_runs, b_count))
        difference.change = difference.low = difference.high = 0;
    return difference_at(difference, CONFIDENCE);
}

enum gate_result difference_gate(const struct difference *difference, int sign, double limit)
{
    double least = sign > 0 ? difference->low : -difference->high;
    double most = sign > 0 ? difference->high : -difference->low;

    return most <= limit ? GATE_PASS : least > limit ? GATE_FAIL : GATE_INCONCLUSIVE;
}

size_t difference_runs_needed(const struct difference *difference, int sign, double limit,
                              double confidence)
{
    const struct log_mean *a = &difference->sides[0], *b = &difference->sides[1];
    double bound = log1p(sign * limit), distance = fabs(b->mean - a->mean - bound);
    double variance = fmax(a->seen_variance, 0) + fmax(b->seen_variance, 0);
    size_t runs = MAX(MIN(a->runs, b->runs) + 1, RUNS_ADVISED_MIN);

    if (!(difference->low > 0 || difference->high < 0))
        distance = fmax(distance, fabs(bound));
    for (; runs < RUNS_NEEDED_MAX; runs += 1 + runs / 40) {
        double degrees = 2 * ((double)runs - 1);
        double t = student_margin(confidence, degrees) + student_margin(2 * POWER - 1, degrees);

        if (!(t * sqrt(variance / (double)runs) > distance))
            return runs;
    }
    return RUNS_NEEDED_MAX;
}
