#include "analysis/energy.h"
#include "random.h"
#include "suite.h"

#define ROUNDS 300
#define VALUES_MAX 5000 /* more than a page of a spool */

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void assert_close(double actual, double expected)
{
    ck_assert_double_eq_tol(actual, expected, fabs(expected) * 1e-12 + 1e-12);
}

/* The textbook way: sort, then interpolate. */
static void assert_describes(struct distribution actual, double *values, size_t count)
{
    static const double shares[] = { 0.5, 0.9, 0.99 };
    double sum = 0;

    qsort(values, count, sizeof(*values), compare_doubles);
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    ck_assert_uint_eq(actual.count, count);
    assert_close(actual.mean, sum / (double)count);
    assert_close(actual.min, values[0]);
    assert_close(actual.max, values[count - 1]);
    for (size_t p = 0; p < LENGTH(shares); p++) {
        double at = round(shares[p] * (double)(count - 1) * 100) / 100;
        double lower = values[(size_t)floor(at)], upper = values[(size_t)ceil(at)];

        ck_assert_double_eq_tol(actual.percentiles[p], lower + (upper - lower) * (at - floor(at)),
                                (upper - lower) * 1e-9 + upper * 1e-15 + 1e-9);
    }
}

/* From all alike, through many ties, to spread over fifty bits. */
static uint64_t draw(uint64_t *random, unsigned round)
{
    unsigned bits = round % 3 ? round % 51 : (unsigned)random_below(random, 51);

    return (uint64_t)(round % 2) * 20000000 + random_below(random, INT64_C(1) << bits);
}

START_TEST(percentiles_are_those_of_numpy)
{
    struct values values = { 0 };
    struct distribution result;

    for (int i = 10; i > 0; i--)
        values_add(&values, i * i);
    values_add(&values, NAN);
    ck_assert(values_finish(&values, &result));

    /* numpy.percentile(numpy.arange(1, 11) ** 2, [50, 90, 99]) */
    ck_assert_uint_eq(result.count, 10);
    assert_close(result.percentiles[P50], 30.5);
    assert_close(result.percentiles[P90], 82.9);
    assert_close(result.percentiles[P99], 98.29);
}
END_TEST

START_TEST(no_values_give_no_figures)
{
    struct distribution result;

    ck_assert(values_finish(&(struct values){ 0 }, &result));
    ck_assert_uint_eq(result.count, 0);
    ck_assert(isnan(result.mean) && isnan(result.max) && isnan(result.percentiles[P99]));
}
END_TEST

START_TEST(selection_agrees_with_sorting)
{
    static double plain[VALUES_MAX];
    uint64_t random = 1;

    for (unsigned round = 0; round < ROUNDS; round++) {
        size_t count = 1 + random_below(&random, round % 4 ? VALUES_MAX : 5);
        struct values values = { 0 };
        struct distribution result;

        for (size_t i = 0; i < count; i++)
            values_add(&values, plain[i] = (double)draw(&random, round));
        ck_assert(values_finish(&values, &result));
        assert_describes(result, plain, count);
    }
}
END_TEST

START_TEST(negative_values_and_both_zeroes_are_in_order)
{
    struct values values = { 0 };
    struct distribution result;

    values_add_repeated(&values, 0.0, 2);
    values_add_repeated(&values, -0.0, 8);
    values_add_repeated(&values, -2.5, 40);
    values_add_repeated(&values, -1e300, 49);
    values_add_repeated(&values, 1e-300, 2);
    ck_assert(values_finish(&values, &result));
    ck_assert_double_eq(result.percentiles[P50], -2.5);
    ck_assert_double_eq(result.percentiles[P90], 0);
    ck_assert_double_eq(result.percentiles[P99], 1e-300);
}
END_TEST

START_TEST(repeated_values_agree_with_sorting)
{
    static double plain[3 * VALUES_MAX];

    for (unsigned round = 0; round < ROUNDS; round++) {
        struct values values = { 0 };
        struct distribution result;
        uint64_t random = round;
        size_t count = 0;

        for (int64_t i = random_below(&random, round % 4 ? VALUES_MAX : 5); i >= 0; i--) {
            double value = (double)draw(&random, round);
            uint64_t times = 1 + random_below(&random, 3);

            values_add_repeated(&values, value, times);
            while (times-- > 0)
                plain[count++] = value;
        }
        ck_assert(values_finish(&values, &result));
        assert_describes(result, plain, count);
    }
}
END_TEST

#define TENTH_NS (NS_PER_S / 10)

static void feed(struct meters *meters, struct series *series, int64_t tenths, double watts)
{
    meters_add_sample(meters, series, tenths * TENTH_NS, watts);
    tally_add(&series->tally, watts);
    series->last_ns = tenths * TENTH_NS;
    series->last_value = watts;
}

START_TEST(energy_is_the_area_under_power)
{
    struct series series[] = { { .is_power = true }, { .is_power = true }, { .is_power = false } };
    struct counters counters = { { series, LENGTH(series) } };
    struct meter all[] = { meter_over(0, 10 * TENTH_NS), meter_over(3 * TENTH_NS, 4 * TENTH_NS),
                           meter_over(TIME_UNKNOWN, TIME_UNKNOWN),
                           meter_over(0, 2 * SENSOR_GAP_NS) };
    struct meters meters = { all, LENGTH(all) };

    feed(&meters, &series[0], 2, 100);
    feed(&meters, &series[1], 5, 50);
    feed(&meters, &series[2], 5, 999);
    feed(&meters, &series[0], 6, 300);
    meters_finish(&meters, &counters);

    assert_close(all[0].joules, 0.2 * 100 + 0.4 * 200 + 0.4 * 300 + 1 * 50);
    assert_close(meter_watts(&all[1]), 175 + 50);
    ck_assert(isnan(all[2].joules));
    ck_assert(isnan(all[3].joules)); /* it reaches far past the last sample */
}
END_TEST

SUITE("statistics", percentiles_are_those_of_numpy, no_values_give_no_figures,
      selection_agrees_with_sorting, repeated_values_agree_with_sorting,
      negative_values_and_both_zeroes_are_in_order, energy_is_the_area_under_power)
