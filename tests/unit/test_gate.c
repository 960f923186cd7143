/*
 * The gate's error rates, on a simulated queue: its waits are strongly correlated, as a server's
 * are, and each rerun has a speed of its own.
 */
#include <math.h>
#include <stdio.h>

#include "analysis/compare/gate.h"
#include "analysis/compare/student.h"
#include "suite.h"

#define TRIALS 400
#define REQUESTS 500
#define UTILISATION 0.3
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
static struct estimate run_queue(double scale, double spread)
{
    static double sorted[REQUESTS];
    AUTO_SPOOL observations sample = { 0 };
    double wait = 0;

    scale *= exp(spread * gaussian());
    for (int i = 0; i < REQUESTS; i++) {
        double service = 0.5 + erand48(seed);

        sorted[i] = scale * (wait + service);

        if (!spool_push(&sample, (struct observation){ i, sorted[i] }))
            ck_abort_msg("no memory");
        wait = fmax(0, wait + service + log(1 - erand48(seed)) / UTILISATION);
    }
    qsort(sorted, REQUESTS, sizeof(*sorted), ascending);
    return (struct estimate){ sorted[REQUESTS / 2], block_variance(&sample, P50) };
}

struct trial {
    size_t a_runs, b_runs;
    double slowdown, spread; /* the latter is between reruns */
};

static struct difference play(struct trial trial)
{
    struct estimate a[COMPARE_RUNS_MAX], b[COMPARE_RUNS_MAX];

    for (size_t i = 0; i < trial.a_runs; i++)
        a[i] = run_queue(1, trial.spread);
    for (size_t i = 0; i < trial.b_runs; i++)
        b[i] = run_queue(1 + trial.slowdown, trial.spread);
    return difference_between(a, trial.a_runs, b, trial.b_runs);
}

struct rates {
    double of[3], covered;
};

static struct rates try_gate(struct trial trial)
{
    struct rates rates = { 0 };

    for (int i = 0; i < TRIALS; i++) {
        struct difference difference = play(trial);

        rates.of[difference_gate(&difference, 1, LIMIT)] += 1.0 / TRIALS;
        rates.covered += (difference.low <= trial.slowdown && trial.slowdown <= difference.high) /
                         (double)TRIALS;
    }
    printf("%zu and %zu runs that differ by %.0f %%, %+.0f %%: pass %.3f, inconclusive %.3f, fail "
           "%.3f; covered %.3f\n",
           trial.a_runs, trial.b_runs, 100 * trial.spread, 100 * trial.slowdown,
           rates.of[GATE_PASS], rates.of[GATE_INCONCLUSIVE], rates.of[GATE_FAIL], rates.covered);
    return rates;
}

/* B is exactly at the limit, where a wrong verdict is likeliest. */
START_TEST(a_verdict_is_as_sure_as_it_says)
{
    static const struct trial trials[] = {
        { 1, 1, LIMIT, 0.02 }, { 1, 1, LIMIT, 0.15 }, { 3, 1, LIMIT, 0.15 },
        { 2, 2, LIMIT, 0.3 },  { 3, 3, LIMIT, 0.02 }, { 3, 3, LIMIT, 0.3 },
    };

    for (size_t i = 0; i < LENGTH(trials); i++) {
        struct rates rates = try_gate(trials[i]);

        ck_assert_double_le(rates.of[GATE_FAIL] + rates.of[GATE_PASS], 0.07);
        ck_assert_double_ge(rates.covered, 0.93);
    }
}
END_TEST

START_TEST(what_is_clear_is_decided)
{
    ck_assert_double_ge(try_gate((struct trial){ 1, 1, 1.5, 0.02 }).of[GATE_FAIL], 0.95);
    ck_assert_double_ge(try_gate((struct trial){ 3, 3, 0.3, 0.02 }).of[GATE_FAIL], 0.95);
    ck_assert_double_ge(try_gate((struct trial){ 3, 3, 0, 0.02 }).of[GATE_PASS], 0.6);
}
END_TEST

START_TEST(the_runs_that_are_advised_mostly_settle_it)
{
    int advised = 0, settled = 0;

    while (advised < TRIALS / 4) {
        struct difference first = play((struct trial){ 3, 3, 0, 0.06 });
        size_t runs = difference_runs_needed(&first, 1, LIMIT, CONFIDENCE);

        if (difference_gate(&first, 1, LIMIT) != GATE_INCONCLUSIVE || runs > COMPARE_RUNS_MAX)
            continue;

        struct difference second = play((struct trial){ runs, runs, 0, 0.06 });
        advised++;
        settled += difference_gate(&second, 1, LIMIT) == GATE_PASS;
    }
    printf("the advice settled %d of %d\n", settled, advised);
    ck_assert_double_ge(settled, 0.6 * advised);
}
END_TEST

/* From printed tables. */
START_TEST(students_t_is_right)
{
    ck_assert_double_eq_tol(student_margin(0.95, 1), 12.706, 1e-3);
    ck_assert_double_eq_tol(student_margin(0.95, 2), 4.303, 1e-3);
    ck_assert_double_eq_tol(student_margin(0.99, 4), 4.604, 1e-3);
    ck_assert_double_eq_tol(student_margin(0.999, 10), 4.587, 1e-3);
    ck_assert_double_eq_tol(student_margin(0.6, 30), 0.854, 1e-3);
    ck_assert_double_eq_tol(student_margin(0.95, 120), 1.980, 1e-3);
}
END_TEST

START_TEST(a_zero_in_one_run_of_each_side_is_no_agreement)
{
    struct estimate a[] = { { 0, NAN }, { 1, NAN } }, b[] = { { 0, NAN }, { 50, NAN } };
    struct difference difference = difference_between(a, 2, b, 2);

    ck_assert_int_eq(difference_gate(&difference, 1, LIMIT), GATE_INCONCLUSIVE);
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

/* The same, but each side has the variance (ln 1.1)^2 of one run. */
START_TEST(reruns_that_do_not_take_turns_average_nothing_out)
{
    struct estimate a[] = { { 100 / 1.1, NAN }, { 100, NAN }, { 110, NAN } };
    struct estimate b[] = { { 120 / 1.1, NAN }, { 120, NAN }, { 132, NAN } };

    for (size_t i = 0; i < LENGTH(b); i++)
        b[i].started_ns = 1;
    ck_assert_double_eq_tol(difference_between(a, 3, b, 3).low, -0.1746, 1e-3);
    a[2].started_ns = 2;
    ck_assert_double_eq_tol(difference_between(a, 3, b, 3).low, -0.03315, 1e-4);
}
END_TEST

SUITE("gate", a_verdict_is_as_sure_as_it_says, what_is_clear_is_decided,
      the_runs_that_are_advised_mostly_settle_it, students_t_is_right,
      a_zero_in_one_run_of_each_side_is_no_agreement, reruns_give_welchs_interval,
      reruns_that_do_not_take_turns_average_nothing_out)
