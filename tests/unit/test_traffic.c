/* The clock is the test's own, so each rate is known by arithmetic. */
#include "base/auto.h"
#include "collect/watch/tracker.h"
#include "proto/clock.h"
#include "suite.h"

#define START_NS (1000 * NS_PER_S)

static void step(struct tracked_process *process, int64_t now_ns)
{
    struct record_batch batch = { record_header(RECORD_BATCH, sizeof(batch), 0),
                                  { now_ns, now_ns } };
    AUTO_FREE struct segment *segment = calloc(1, sizeof(*segment) + sizeof(batch));

    ck_assert_ptr_nonnull(segment);
    segment->size = sizeof(batch);
    memcpy(segment->bytes, &batch, sizeof(batch));
    tracker_add_segment(process, "m", segment, now_ns);
}

static double steps_per_s(const struct tracked_process *process, int64_t now_ns)
{
    json_auto_t *figures = tracker_describe(process, now_ns);

    ck_assert(json_is_number(json_object_get(figures, "steps_per_s")));
    return json_number_value(json_object_get(figures, "steps_per_s"));
}

START_TEST(a_rate_covers_the_last_ten_seconds_of_an_hour)
{
    static struct tracker tracker;
    struct tracked_process process = { &tracker, 1, .since_ns = START_NS };
    int64_t now_ns = START_NS;

    for (; now_ns < START_NS + 3600 * NS_PER_S; now_ns += NS_PER_S / 4) {
        if (now_ns > START_NS && now_ns < START_NS + 30 * NS_PER_S)
            ck_assert_double_eq_tol(steps_per_s(&process, now_ns), 4, 1e-9);
        step(&process, now_ns);
    }
    ck_assert_double_eq_tol(steps_per_s(&process, now_ns), 4, 1e-9);
    ck_assert_double_eq_tol(steps_per_s(&process, now_ns + 5 * NS_PER_S), 2, 1e-9);
    ck_assert_double_eq(steps_per_s(&process, now_ns + 10 * NS_PER_S), 0);
    tracker_remove(&process);
}
END_TEST

START_TEST(an_instance_is_shared_by_its_processes_and_freed_with_the_last)
{
    static struct tracker tracker;
    struct tracked_process processes[] = { { &tracker, 1, .since_ns = START_NS },
                                           { &tracker, 1, .since_ns = START_NS },
                                           { &tracker, 2, .since_ns = START_NS } };

    for (size_t i = 0; i < LENGTH(processes); i++)
        step(&processes[i], START_NS);
    tracker_remove(&processes[0]);
    ck_assert_double_eq(steps_per_s(&processes[1], START_NS + NS_PER_S), 2);
    ck_assert_double_eq(steps_per_s(&processes[2], START_NS + NS_PER_S), 1);
    tracker_remove(&processes[1]);
    tracker_remove(&processes[2]);
    ck_assert_ptr_null(LIST_FIRST(&tracker.instances));
    ck_assert_ptr_null(tracker.requests);
}
END_TEST

START_TEST(a_percentile_is_right_to_a_hundredth)
{
    for (int64_t ns = NS_PER_US + 1; ns < 3600 * NS_PER_S; ns += ns / 300) {
        struct histogram histogram = { 0 };
        double ms = (double)ns / NS_PER_MS;

        histogram_add(&histogram, 0);
        histogram_add(&histogram, ns);
        histogram_add(&histogram, INT64_MAX);
        ck_assert_double_eq_tol(histogram_percentile_ms(&histogram, 50), ms, ms * 0.0085);
        ck_assert_double_gt(histogram_percentile_ms(&histogram, 99), 3600e3);
    }
}
END_TEST

START_TEST(a_round_number_is_the_upper_edge_of_a_bin)
{
    static const int64_t tenths[] = { 10, 12, 15, 20, 30, 40, 50, 60, 75 };

    for (int64_t unit_ns = NS_PER_MS / 10; unit_ns <= 10 * NS_PER_S; unit_ns *= 10) {
        for (size_t i = 0; i < LENGTH(tenths); i++) {
            struct histogram histogram = { 0 };

            histogram_add(&histogram, tenths[i] * unit_ns);
            histogram_add(&histogram, tenths[i] * unit_ns + 1);
            ck_assert_uint_eq(histogram_count(&histogram, tenths[i] * unit_ns), 1);
        }
    }
}
END_TEST

SUITE("traffic", a_round_number_is_the_upper_edge_of_a_bin,
      a_rate_covers_the_last_ten_seconds_of_an_hour,
      an_instance_is_shared_by_its_processes_and_freed_with_the_last,
      a_percentile_is_right_to_a_hundredth)
