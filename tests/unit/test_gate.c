/*
 * The gate's error rates, on a simulated queue: its waits are strongly correlated, as a server's
 * are, and each rerun has a speed of its own.
 */
#include <math.h>
#include <stdio.h>

#include "compare/interval.h"
#include "suite.h"

#define TRIALS 400
#define REQUESTS 2000
#define UTILISATION 0.5
#define RERUN_SPREAD 0.02
#define LIMIT 0.10

static unsigned short seed[3] = { 1, 2, 3 };

static double gaussian(void)
{
    return sqrt(-2 * log(1 - erand48(seed))) * cos(2 * M_PI * erand48(seed));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Lindley's recursion. Returns the median time to be served, scaled. */
static struct estimate run_queue(double scale)
{
    static double sorted[REQUESTS];
    static struct observation items[REQUESTS];
    observations sample = { items };
    double wait = 0;

    scale *= exp(RERUN_SPREAD * gaussian());
    for (int i = 0; i < REQUESTS; i++) {
        double service = 0.5 + erand48(seed);

        sorted[i] = scale * (wait + service);

        sample.items[sample.count++] = (struct observation){ i, sorted[i] };
        wait = fmax(0, wait + service + log(1 - erand48(seed)) / UTILISATION);
    }
    qsort(sorted, REQUESTS, sizeof(*sorted), ascending);
    return (struct estimate){ sorted[REQUESTS / 2], block_variance(&sample, P50) };
}

struct rates {
    double of[3], covered;
};

static struct rates try_gate(size_t runs, double slowdown)
{
    struct rates rates = { 0 };

    for (int trial = 0; trial < TRIALS; trial++) {
        struct estimate a[3], b[3];

        for (size_t i = 0; i < runs; i++) {
            a[i] = run_queue(1);
            b[i] = run_queue(1 + slowdown);
        }

        struct difference difference = difference_between(a, runs, b, runs);
        rates.of[difference_gate(&difference, 1, LIMIT)] += 1.0 / TRIALS;
        rates.covered +=
            (difference.low <= slowdown && slowdown <= difference.high) / (double)TRIALS;
    }
    printf("%zu a side, %+.0f %%: pass %.3f, inconclusive %.3f, fail %.3f; covered %.3f\n", runs,
           100 * slowdown, rates.of[GATE_PASS], rates.of[GATE_INCONCLUSIVE], rates.of[GATE_FAIL],
           rates.covered);
    return rates;
}

START_TEST(the_same_build_passes_and_a_slowdown_is_caught)
{
    for (size_t runs = 1; runs <= 3; runs += 2) {
        struct rates same = try_gate(runs, 0), slower = try_gate(runs, 0.2);

        ck_assert_double_le(same.of[GATE_FAIL], 0.05);
        ck_assert_double_ge(same.of[GATE_PASS], 0.5);
        ck_assert_double_ge(slower.of[GATE_FAIL], 0.95);
        if (runs > 1)
            ck_assert_double_ge(same.covered, 0.93);
    }
}
END_TEST

/* By hand: logs differ by ln 1.2, each side has variance (ln 1.1)^2 / 3, and t(4) is 2.776. */
START_TEST(reruns_give_welchs_interval)
{
    struct estimate a[] = { { 100 / 1.1, NAN }, { 100, NAN }, { 110, NAN } };
    struct estimate b[] = { { 120 / 1.1, NAN }, { 120, NAN }, { 132, NAN } };
    struct difference difference = difference_between(a, 3, b, 3);

    ck_assert_double_eq_tol(difference.change, 0.2, 1e-9);
    ck_assert_double_eq_tol(difference.low, -0.03315, 1e-4);
    ck_assert_double_eq_tol(difference.high, 0.48937, 1e-4);
    ck_assert_int_eq(difference_gate(&difference, 1, LIMIT), GATE_INCONCLUSIVE);
    ck_assert_int_eq(difference_gate(&difference, -1, LIMIT), GATE_PASS);
}
END_TEST

SUITE("gate", the_same_build_passes_and_a_slowdown_is_caught, reruns_give_welchs_interval)
