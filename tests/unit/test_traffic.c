/* The clock is the test's own, so each rate is known by arithmetic. */
#include "base/auto.h"
#include "collect/watch/spread.h"
#include "collect/watch/traffic.h"
#include "proto/clock.h"
#include "suite.h"

#define START_NS (1000 * NS_PER_S)

static void step(struct feed *feed, int64_t now_ns)
{
    struct record_batch batch = { record_header(RECORD_BATCH, sizeof(batch), 0),
                                  { now_ns, now_ns } };
    AUTO_FREE struct segment *segment = calloc(1, sizeof(*segment) + sizeof(batch));

    ck_assert_ptr_nonnull(segment);
    segment->size = sizeof(batch);
    memcpy(segment->bytes, &batch, sizeof(batch));
    feed_segment(feed, segment, now_ns);
}

static double steps_per_s(const struct feed *feed, int64_t now_ns)
{
    json_auto_t *figures = feed_describe(feed, now_ns);

    ck_assert(json_is_number(json_object_get(figures, "steps_per_s")));
    return json_number_value(json_object_get(figures, "steps_per_s"));
}

START_TEST(a_rate_covers_the_last_ten_seconds_of_an_hour)
{
    struct traffic traffic = { 0 };
    struct feed feed = { &traffic, 1, .since_ns = START_NS };
    int64_t now_ns = START_NS;

    for (; now_ns < START_NS + 3600 * NS_PER_S; now_ns += NS_PER_S / 4) {
        if (now_ns > START_NS && now_ns < START_NS + 30 * NS_PER_S)
            ck_assert_double_eq_tol(steps_per_s(&feed, now_ns), 4, 1e-9);
        step(&feed, now_ns);
    }
    ck_assert_double_eq_tol(steps_per_s(&feed, now_ns), 4, 1e-9);
    ck_assert_double_eq_tol(steps_per_s(&feed, now_ns + 5 * NS_PER_S), 2, 1e-9);
    ck_assert_double_eq(steps_per_s(&feed, now_ns + 10 * NS_PER_S), 0);
    feed_end(&feed);
}
END_TEST

START_TEST(an_instance_is_shared_by_its_feeds_and_freed_with_the_last)
{
    struct traffic traffic = { 0 };
    struct feed feeds[] = { { &traffic, 1, .since_ns = START_NS },
                            { &traffic, 1, .since_ns = START_NS },
                            { &traffic, 2, .since_ns = START_NS } };

    for (size_t i = 0; i < LENGTH(feeds); i++)
        step(&feeds[i], START_NS);
    feed_end(&feeds[0]);
    ck_assert_double_eq(steps_per_s(&feeds[1], START_NS + NS_PER_S), 2);
    ck_assert_double_eq(steps_per_s(&feeds[2], START_NS + NS_PER_S), 1);
    feed_end(&feeds[1]);
    feed_end(&feeds[2]);
    ck_assert_ptr_null(traffic.tallies);
    ck_assert_ptr_null(traffic.flights);
}
END_TEST

START_TEST(a_percentile_is_right_to_a_thirty_second)
{
    for (int64_t ns = 16 * NS_PER_US; ns < 3600 * NS_PER_S; ns += ns / 100) {
        struct spread spread = { 0 };
        double ms = (double)ns / NS_PER_MS;

        spread_add(&spread, 0);
        spread_add(&spread, ns);
        spread_add(&spread, INT64_MAX);
        ck_assert_double_eq_tol(spread_percentile_ms(&spread, 50), ms, ms / 31.9);
        ck_assert_double_gt(spread_percentile_ms(&spread, 99), 3600e3);
    }
}
END_TEST

SUITE("traffic", a_rate_covers_the_last_ten_seconds_of_an_hour,
      an_instance_is_shared_by_its_feeds_and_freed_with_the_last,
      a_percentile_is_right_to_a_thirty_second)
