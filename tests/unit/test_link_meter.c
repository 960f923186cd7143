/* Rates from counts, on made-up time, against a link whose true rate is known. */
#include "collect/sampling/link_meter.h"
#include "proto/clock.h"
#include "random.h"
#include "suite.h"

#define MS NS_PER_MS
#define TX (HCCS_TX_FLITS + 3)
#define RX (HCCS_RX_FLITS + 3)
#define CRC (HCCS_CRC_ERRORS + 3)
#define FLITS_PER_S 1.3e9 /* 26 GB/s: a narrow count wraps every 3.3 s */

/* As the kernel's cache has it, whose renewals fall `phase_ns` after each half second. */
static struct wire_counts cached_at(int64_t time_ns, int64_t phase_ns, bool is_narrow)
{
    int64_t renewed_ns = time_ns - (time_ns - phase_ns) % (500 * MS);
    uint64_t flits = (uint64_t)(FLITS_PER_S * (double)renewed_ns / NS_PER_S);

    return (struct wire_counts){ .values = { [TX] = is_narrow ? (uint32_t)flits : flits, [RX] = 1 },
                                 .is_narrow = is_narrow };
}

static void expect_true_rates(int64_t period_ns, int64_t call_ns, bool is_narrow, size_t least)
{
    uint64_t seed = 1;

    for (int64_t phase_ns = 0; phase_ns < 500 * MS; phase_ns += 7 * MS) {
        struct link_meter meter = { LINK_HCCS };
        size_t rates = 0;

        for (int64_t tick_ns = NS_PER_S; tick_ns < 61 * NS_PER_S; tick_ns += period_ns) {
            int64_t start_ns = tick_ns + random_below(&seed, 20) * MS;
            struct wire_counts counts =
                cached_at(start_ns + random_below(&seed, call_ns + 1), phase_ns, is_narrow);

            if (!link_meter_add(&meter, &counts, start_ns, start_ns + call_ns))
                continue;
            rates++;
            ck_assert_double_eq_tol(meter.rates[TX], FLITS_PER_S, 0.1 * FLITS_PER_S);
        }
        ck_assert_uint_ge(rates, least);
    }
}

START_TEST(the_cache_and_slow_calls_cost_a_tenth_at_most)
{
    expect_true_rates(100 * MS, 0, false, 35);
    expect_true_rates(333 * MS, 0, false, 12);
    expect_true_rates(1000 * MS, 0, false, 9);
    expect_true_rates(3000 * MS, 300 * MS, false, 5);
}
END_TEST

START_TEST(narrow_counts_wrap)
{
    expect_true_rates(100 * MS, 0, true, 35);
    expect_true_rates(1000 * MS, 0, true, 9);
    expect_true_rates(4000 * MS, 0, true, 0); /* it would wrap unseen, so no rate is right */
}
END_TEST

static bool add_at(struct link_meter *meter, int ms, struct wire_counts counts)
{
    return link_meter_add(meter, &counts, ms * MS, ms * MS);
}

START_TEST(a_reset_costs_one_interval_and_invents_nothing)
{
    struct link_meter meter = { LINK_SIO };

    ck_assert(!add_at(&meter, 1000, (struct wire_counts){ { 64000 } }));
    ck_assert(add_at(&meter, 3000, (struct wire_counts){ { 65000 } }));
    ck_assert_double_eq(meter.rates[0], 500);
    ck_assert(!add_at(&meter, 4000, (struct wire_counts){ { 2 } }));
    ck_assert(!meter.has_rates);
    ck_assert(add_at(&meter, 5000, (struct wire_counts){ { 5 } }));
    ck_assert_double_eq(meter.rates[0], 3);
}
END_TEST

START_TEST(a_reset_of_narrow_counts_is_no_wrap)
{
    struct link_meter meter = { LINK_HCCS };
    size_t rates = 0;

    for (int ms = 1000; ms < 9000; ms += 100) {
        struct wire_counts counts = { .is_narrow = true };

        counts.values[TX] = counts.values[RX] = ms < 5000 ? UINT32_MAX - 1000 : 1;
        rates += add_at(&meter, ms, counts);
        ck_assert_double_eq(meter.rates[TX], 0);
    }
    ck_assert_uint_ge(rates, 5);
}
END_TEST

START_TEST(one_error_on_an_idle_link_is_seen_on_that_link_alone)
{
    struct link_meter meter = { LINK_HCCS };
    struct sample samples[LINK_SAMPLES_MAX];
    size_t with_errors = 0;

    for (int ms = 1000; ms < 9000; ms += 100) {
        if (!add_at(&meter, ms,
                    (struct wire_counts){ .values = { [TX] = 9, [CRC] = 7 + (ms > 4000) } }))
            continue;
        ck_assert_uint_eq(link_meter_samples(&meter, 0, 0, samples), 3); /* the others are unused */
        ck_assert_str_eq(samples[0].metric, "npu.hccs3_errors_per_s");
        with_errors += samples[0].value > 0;
    }
    ck_assert_uint_eq(with_errors, 1);
}
END_TEST

SUITE("link_meter", the_cache_and_slow_calls_cost_a_tenth_at_most, narrow_counts_wrap,
      a_reset_costs_one_interval_and_invents_nothing, a_reset_of_narrow_counts_is_no_wrap,
      one_error_on_an_idle_link_is_seen_on_that_link_alone)
