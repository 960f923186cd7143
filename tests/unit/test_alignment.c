/* Clocks whose offset and drift are known, read over round trips that are split at random. */
#include "import/merge/alignment.h"
#include "proto/clock.h"
#include "random.h"
#include "suite.h"

#define OFFSET_NS (1700000000 * NS_PER_S)
#define ROUNDING_NS 2

static int64_t true_shift_ns(double rate, int64_t time_ns)
{
    return OFFSET_NS + llround(rate * (double)time_ns);
}

/* Often the whole of the round trip is on one side. */
static struct fix take_fix(uint64_t *random, double rate, int64_t time_ns)
{
    int64_t bound_ns = 1000 << random_below(random, 14);
    int64_t error_ns = bound_ns * (random_below(random, 5) - 2) / 2;

    return (struct fix){ time_ns, true_shift_ns(rate, time_ns) + error_ns, bound_ns + ROUNDING_NS };
}

static void assert_bounded(struct alignment alignment, double rate, int64_t duration_ns)
{
    for (int64_t time_ns = 0; time_ns <= duration_ns; time_ns += duration_ns / 4)
        ck_assert_int_le(
            llabs(alignment_apply(&alignment, time_ns) - time_ns - true_shift_ns(rate, time_ns)),
            alignment.bound_ns + ROUNDING_NS);
}

START_TEST(the_bound_holds_wherever_the_fixes_lie)
{
    for (uint64_t seed = 0; seed < 5000; seed++) {
        uint64_t random = seed;
        int64_t duration_ns = 4 * NS_PER_MS << random_below(&random, 21);
        double rate = DRIFT_ASSUMED * (double)(random_below(&random, 201) - 100) / 100;
        struct fix fixes[2];

        for (size_t i = 0; i < 2; i++)
            fixes[i] =
                take_fix(&random, rate, random_below(&random, 3 * duration_ns) - duration_ns);
        assert_bounded(alignment_fit(fixes, 1 + seed % 2, duration_ns), rate, duration_ns);
    }
}
END_TEST

START_TEST(fixes_at_both_ends_cover_any_drift)
{
    for (uint64_t seed = 0; seed < 5000; seed++) {
        uint64_t random = seed;
        int64_t duration_ns = 4 * NS_PER_MS << random_below(&random, 21);
        double rate = (double)(random_below(&random, 4001) - 2000) / 1e6;
        struct fix fixes[] = { take_fix(&random, rate, 0), take_fix(&random, rate, duration_ns) };

        assert_bounded(alignment_fit(fixes, 2, duration_ns), rate, duration_ns);
    }
}
END_TEST

START_TEST(an_hour_of_drift_costs_no_accuracy)
{
    int64_t hour_ns = 3600 * NS_PER_S;
    struct fix fixes[] = { { 0, 0, 50000 }, { hour_ns, 72 * NS_PER_MS, 80000 } };
    struct alignment alignment = alignment_fit(fixes, 2, hour_ns);

    ck_assert_int_le(llabs(alignment.bound_ns - 80000), ROUNDING_NS);
    ck_assert_int_eq(alignment_apply(&alignment, hour_ns / 2), hour_ns / 2 + 36 * NS_PER_MS);
}
END_TEST

SUITE("alignment", the_bound_holds_wherever_the_fixes_lie, fixes_at_both_ends_cover_any_drift,
      an_hour_of_drift_costs_no_accuracy)
