/* The tick map against simulated clocks, whose true time is known at every tick. */
#include <math.h>

#include "proto/clock.h"
#include "random.h"
#include "session/record/ticks.h"
#include "suite.h"

#define LIMIT_NS (10 * NS_PER_US)
#define READING_NOISE_NS 40
#define ROUND_NS (2 * NS_PER_MS)
#define IDLE_ROUND_NS (100 * NS_PER_MS)
#define MINUTE_NS (60 * NS_PER_S)

static const double counter_rates[] = { 2445.43e6, 100e6, 25e6 }; /* x86, Kunpeng, a slow Arm */

struct world {
    struct tick_map map;
    double hz, ppm; /* the latter: how fast the monotonic clock is being steered */
    uint64_t ticks, random;
    long double ns;
    int64_t worst_ns, latest_ns;
};

static struct clock_pair pass(struct world *world, int64_t ns)
{
    uint64_t ticks = (uint64_t)((double)ns * world->hz / NS_PER_S);

    world->ticks += ticks;
    world->ns += (long double)ticks * NS_PER_S / world->hz * (1 + world->ppm / 1e6);
    return (struct clock_pair){ world->ticks, (int64_t)world->ns };
}

static void read_clocks(struct world *world)
{
    int64_t noise_ns = random_below(&world->random, 2 * READING_NOISE_NS + 1) - READING_NOISE_NS;

    tick_map_add(&world->map, (struct clock_pair){ world->ticks, (int64_t)world->ns + noise_ns });
}

/* Of a host that has been up for a year. */
static struct world world_new(double hz)
{
    struct world world = { .hz = hz, .random = 1 };

    pass(&world, NS_PER_S * 86400 * 365);
    read_clocks(&world);
    return world;
}

static int64_t error_ns(const struct world *world, struct clock_pair event)
{
    return llabs(tick_map_ns(&world->map, event.ticks) - event.ns);
}

/* An event somewhere in the round, converted once the round has ended. */
static struct clock_pair run_round(struct world *world, int64_t round_ns)
{
    int64_t before_ns = random_below(&world->random, round_ns);
    struct clock_pair event = pass(world, before_ns);

    pass(world, round_ns - before_ns);
    read_clocks(world);

    int64_t ns = tick_map_ns(&world->map, event.ticks);
    if (ns < world->latest_ns)
        ck_abort_msg("time ran back by %jd ns", (intmax_t)(world->latest_ns - ns));
    world->latest_ns = ns;
    if (error_ns(world, event) > world->worst_ns)
        world->worst_ns = error_ns(world, event);
    return event;
}

static void run(struct world *world, int64_t ns, int64_t round_ns)
{
    for (; ns > 0; ns -= round_ns)
        run_round(world, round_ns);
}

static void finish(struct world *world)
{
    ck_assert_int_le(world->worst_ns, LIMIT_NS);
    tick_map_clear(&world->map);
}

START_TEST(a_steady_clock_needs_few_pieces)
{
    for (size_t i = 0; i < LENGTH(counter_rates); i++) {
        struct world world = world_new(counter_rates[i]);

        run(&world, 10 * MINUTE_NS, ROUND_NS);
        ck_assert_uint_lt(world.map.pieces.count, 100);
        finish(&world);
    }
}

/* As a crystal does with the room's temperature, only far more. */
START_TEST(a_drifting_clock_is_followed)
{
    for (size_t i = 0; i < LENGTH(counter_rates); i++) {
        struct world world = world_new(counter_rates[i]);

        for (int second = 0; second < 600; second++) {
            world.ppm = 50 * sin(second / 20.0);
            run(&world, NS_PER_S, second % 2 ? ROUND_NS : IDLE_ROUND_NS);
        }
        ck_assert_uint_lt(world.map.pieces.count, 10000);
        finish(&world);
    }
}

/* 500 ppm is the most that adjtime() and ntpd steer by. */
START_TEST(a_slewing_clock_is_followed)
{
    for (size_t i = 0; i < LENGTH(counter_rates); i++) {
        struct world world = world_new(counter_rates[i]);

        for (int turn = 0; turn < 600; turn++) {
            world.ppm = 500.0 * (double)(random_below(&world.random, 3) - 1);
            run(&world, random_below(&world.random, 2 * NS_PER_S), ROUND_NS);
        }
        finish(&world);
    }
}

/* The daemon's first reading is from its own start, when the clock ran at another rate. */
START_TEST(an_old_calibration_does_no_harm)
{
    struct world world = world_new(counter_rates[0]);

    world.ppm = -200;
    pass(&world, NS_PER_S * 86400 * 100);
    world.ppm = 200;
    run(&world, NS_PER_S, ROUND_NS);
    finish(&world);
}

START_TEST(events_of_a_long_freeze_land_right)
{
    struct world world = world_new(counter_rates[0]);

    run(&world, NS_PER_S, ROUND_NS);
    for (int freeze = 0; freeze < 20; freeze++) {
        world.ppm = 10.0 * freeze;
        run_round(&world, 60 * MINUTE_NS);
        run(&world, NS_PER_S, ROUND_NS);
    }
    finish(&world);
}

/* Nothing saw the turn, so the best guess is the chord: off by a quarter of the gap's drift. */
START_TEST(a_turn_within_a_freeze_is_bounded_and_forgotten)
{
    struct world world = world_new(counter_rates[0]);

    run(&world, NS_PER_S, ROUND_NS);
    struct clock_pair turn = pass(&world, MINUTE_NS / 2);
    world.ppm = 100;
    pass(&world, MINUTE_NS / 2);
    read_clocks(&world);
    ck_assert_int_le(error_ns(&world, turn), MINUTE_NS / 4 * 100 / 1000000 + LIMIT_NS);

    run(&world, NS_PER_S, ROUND_NS);
    finish(&world);
}

/* Or else a span could leave its parent, whose start is converted much later. */
START_TEST(the_past_never_changes)
{
    static struct clock_pair converted[20000];
    struct world world = world_new(counter_rates[1]);

    for (size_t i = 0; i < LENGTH(converted); i++) {
        world.ppm = (double)(random_below(&world.random, 1001) - 500);
        converted[i].ticks = run_round(&world, ROUND_NS).ticks;
        converted[i].ns = world.latest_ns;
    }
    for (size_t i = 0; i < LENGTH(converted); i++)
        ck_assert_int_eq(error_ns(&world, converted[i]), 0);
    finish(&world);
}

/* In a suspend the monotonic clock stands still, and the counter runs on or starts again. */
START_TEST(a_suspend_is_got_over)
{
    for (int is_reset = 0; is_reset < 2; is_reset++) {
        struct world world = world_new(counter_rates[0]);

        run(&world, NS_PER_S, ROUND_NS);
        pass(&world, ROUND_NS);
        world.ticks = is_reset ? 1000 : world.ticks + (uint64_t)(3600 * world.hz);
        read_clocks(&world);
        run(&world, NS_PER_S, ROUND_NS);
        finish(&world);
    }
}

/* An agent may write any number. */
START_TEST(rubbish_ticks_land_far_away)
{
    struct world world = world_new(counter_rates[2]);
    uint64_t rubbish[] = { 0, UINT64_C(1) << 62, UINT64_C(1) << 63, UINT64_MAX };

    run(&world, NS_PER_S, ROUND_NS);
    for (size_t i = 0; i < LENGTH(rubbish); i++)
        ck_assert_int_gt(llabs(tick_map_ns(&world.map, rubbish[i]) - world.latest_ns),
                         NS_PER_S * 86400 * 300);
    finish(&world);
}

SUITE("ticks", a_steady_clock_needs_few_pieces, a_drifting_clock_is_followed,
      a_slewing_clock_is_followed, an_old_calibration_does_no_harm,
      events_of_a_long_freeze_land_right, a_turn_within_a_freeze_is_bounded_and_forgotten,
      the_past_never_changes, a_suspend_is_got_over, rubbish_ticks_land_far_away)
