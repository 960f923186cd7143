/* The triggers' rules, in virtual time. tests/week has them all under a daily load. */
#include <math.h>

#include "collect/watch/rests.h"
#include "collect/watch/tracker.h"
#include "proto/clock.h"
#include "suite.h"

#define START_NS (1000 * NS_PER_S)
#define REST_NS (600 * NS_PER_S)

static const struct watch_limits limits = { ~0U, .stall_ns = 5 * NS_PER_S };
static struct tracker tracker;
static struct tracked_process process;
static struct watched_instance instance;
static struct rests rests;
static int64_t now_ns, dated_ns;
static unsigned firings, saves;

static void on_trigger(UNUSED void *context, const struct firing *firing)
{
    dated_ns = firings++ ? dated_ns : firing->time_ns;
    saves += rests_admit(&rests, firing, REST_NS, false, now_ns);
}

static void begin(void)
{
    tracker.watch = (struct watch){ &limits, on_trigger };
    process = (struct tracked_process){ &tracker, 1 };
    instance = (struct watched_instance){ "model" };
    memset(&rests, 0, sizeof(rests));
    now_ns = START_NS;
    firings = saves = 0;
}

/* Four requests a second. */
static void serve(int seconds, int64_t ttft_ms, unsigned in_flight, int64_t prompt_tokens)
{
    for (int i = 0; i < 4 * seconds; i++) {
        now_ns += NS_PER_S / 4;
        watch_wait(&tracker.watch, &instance, "", LATENCY_TTFT,
                   (struct wait){ now_ns, ttft_ms * NS_PER_MS, in_flight, prompt_tokens });
    }
}

START_TEST(a_longer_prompt_may_take_longer_in_proportion)
{
    begin();
    serve(60, 50, 1, 200);
    serve(60, 200, 1, 800);
    ck_assert_uint_eq(firings, 0);
    serve(60, 240, 1, 200);
    ck_assert_uint_eq(saves, 1);
}
END_TEST

START_TEST(a_spike_is_dated_and_a_worse_one_just_after_it_is_saved_too)
{
    begin();
    serve(60, 50, 4, 0);

    int64_t spike_ns = now_ns;
    serve(2, 2000, 4, 0);
    serve(2, 50, 4, 0);
    ck_assert_uint_eq(saves, 1);
    ck_assert_int_le(llabs(dated_ns - spike_ns), 2 * NS_PER_S);
    serve(2, 20000, 4, 0);
    serve(2, 50, 4, 0);
    ck_assert_uint_ge(saves, 2);
}
END_TEST

/* Fifty steps a second for 32 requests, and every so many steps one request's gap is 1 s. */
static void decode(int seconds, int every)
{
    instance.in_flight = 32;
    for (int step = 1; step <= 50 * seconds; step++) {
        now_ns += 20 * NS_PER_MS;
        for (int i = 0; i < 32; i++)
            watch_wait(&tracker.watch, &instance, "", LATENCY_ITL,
                       (struct wait){ now_ns, i || step % every ? 20 * NS_PER_MS : NS_PER_S });
    }
}

START_TEST(one_long_gap_among_thousands_fires_unless_each_second_has_one)
{
    begin();
    decode(70, 50 * 60);
    ck_assert_uint_eq(firings, 1);
    ck_assert_int_eq(dated_ns, START_NS + 59 * NS_PER_S);

    begin();
    decode(300, 50);
    ck_assert_uint_eq(firings, 0);
}
END_TEST

START_TEST(a_lasting_change_fires_for_half_an_hour_and_is_then_the_measure)
{
    begin();
    serve(600, 50, 4, 0);
    serve(1900, 500, 4, 0);
    ck_assert_uint_eq(saves, 3);
    ck_assert_double_eq_tol(firings, 180, 3);

    firings = 0;
    serve(3600, 500, 4, 0);
    ck_assert_uint_eq(firings, 0);
    serve(30, 5000, 4, 0);
    ck_assert_uint_gt(firings, 0);
}
END_TEST

START_TEST(requests_that_fail_at_once_do_not_make_the_others_look_slow)
{
    begin();
    for (int second = 0; second < 600; second++) {
        for (int i = 0; second < 300 && i < 100; i++)
            watch_wait(&tracker.watch, &instance, "", LATENCY_TTFT,
                       (struct wait){ now_ns, NS_PER_MS, 4, .is_cut_short = true });
        serve(1, 500, 4, 0);
    }
    ck_assert_uint_eq(firings, 0);
}
END_TEST

/* One request gets a token, and then nothing happens. */
static void stall(int seconds)
{
    struct {
        struct record_tokens tokens;
        struct record_output output;
        char id[8];
    } record = { { record_header(RECORD_TOKENS, sizeof(record), 1), { now_ns, now_ns } },
                 { 1, 1 },
                 "r" };
    AUTO_FREE struct segment *segment = calloc(1, sizeof(*segment) + sizeof(record));

    ck_assert_ptr_nonnull(segment);
    memcpy(segment->bytes, &record, segment->size = sizeof(record));
    tracker_add_segment(&process, "model", segment, now_ns);
    for (int i = 0; i < 4 * seconds; i++)
        tracker_look_for_trouble(&tracker, now_ns += NS_PER_S / 4);
}

START_TEST(a_stall_is_saved_once_and_the_next_when_it_is_twice_as_long)
{
    begin();
    stall(12); /* it fires at 5 and 10 s */
    ck_assert_uint_eq(firings, 2);
    stall(19);
    ck_assert_uint_eq(firings, 4);
    ck_assert_uint_eq(saves, 1);
    stall(21);
    ck_assert_uint_eq(saves, 2);

    now_ns += REST_NS;
    firings = saves = 0;
    stall(3600); /* at 5, 10 ... 320 s; then its finish is taken to have been lost */
    ck_assert_uint_eq(firings, 7);
    ck_assert_uint_eq(saves, 1);
    tracker_remove(&process);
}
END_TEST

START_TEST(a_death_fires_though_a_stall_has_written_its_requests_off)
{
    begin();
    stall(6);
    tracker_note_departure(&process, now_ns);
    ck_assert_uint_eq(saves, 2);
    tracker_remove(&process);
}
END_TEST

static bool admits(const char *name, double severity)
{
    return rests_admit(&rests, &(struct firing){ TRIGGER_SLOW_STEP, now_ns, severity, name },
                       REST_NS, false, now_ns);
}

START_TEST(each_instance_rests_by_itself_and_any_number_stay_bounded)
{
    begin();
    for (int i = 0; i < 1000; i++) {
        char name[16];

        snprintf(name, sizeof(name), "%d", i);
        ck_assert(admits(name, 1) == (i < RESTS_MAX));
    }
    ck_assert(!admits("0", 1.9));
    ck_assert(admits("999", 2));
    now_ns += REST_NS;
    ck_assert(admits("0", 0.5));
}
END_TEST

SUITE("triggers", a_longer_prompt_may_take_longer_in_proportion,
      a_spike_is_dated_and_a_worse_one_just_after_it_is_saved_too,
      one_long_gap_among_thousands_fires_unless_each_second_has_one,
      a_lasting_change_fires_for_half_an_hour_and_is_then_the_measure,
      requests_that_fail_at_once_do_not_make_the_others_look_slow,
      a_stall_is_saved_once_and_the_next_when_it_is_twice_as_long,
      a_death_fires_though_a_stall_has_written_its_requests_off,
      each_instance_rests_by_itself_and_any_number_stay_bounded)
