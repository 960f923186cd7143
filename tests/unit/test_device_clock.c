/* A device's clock against a simulated one, whose true time is known at every stamp. */
#include <sys/param.h>

#include "agent/lib/device_clock.h"
#include "base/auto.h"
#include "proto/clock.h"
#include "random.h"
#include "suite.h"

#define LAUNCH_NS (10 * NS_PER_US)
#define STEP_NS (20 * NS_PER_MS)
/* The slowest launch, and both drifts over the three steps from one idle event to the next. */
#define LIMIT_NS (2 * LAUNCH_NS + 3 * STEP_NS * 2 * DEVICE_CLOCK_DRIFT_PPM / 1000000)

struct world {
    struct device_clock clock;
    int64_t now_ns, boot_ns, ppm;
    uint64_t random;
};

static int64_t stamp_at(const struct world *world, int64_t time_ns)
{
    return world->boot_ns + time_ns + time_ns / 1000 * world->ppm / 1000;
}

/* The device is always a step behind, but for every third event, which is on an idle stream. */
static int64_t worst_error_ns(struct world *world, int events)
{
    int64_t worst_ns = 0;

    for (int i = 0; i < events; i++, world->now_ns += STEP_NS) {
        int64_t delay_ns = LAUNCH_NS + random_below(&world->random, LAUNCH_NS);
        int64_t true_ns = world->now_ns + (i % 3 ? STEP_NS : 0) + delay_ns;
        int64_t stamp_ns = stamp_at(world, true_ns);

        device_clock_note(&world->clock, stamp_ns, world->now_ns, true_ns + STEP_NS);

        int64_t time_ns = stamp_ns + device_clock_offset(&world->clock, stamp_ns);
        worst_ns = MAX(worst_ns, llabs(time_ns - true_ns));
    }
    return worst_ns;
}

START_TEST(drift_does_not_add_up_over_an_hour)
{
    for (int64_t ppm = -90; ppm <= 90; ppm += 90) {
        struct world world = {
            .now_ns = NS_PER_S, .boot_ns = 7777 * NS_PER_S, .ppm = ppm, .random = 1
        };

        ck_assert_int_lt(worst_error_ns(&world, 3600 * 50), LIMIT_NS);
    }
}

START_TEST(a_jump_either_way_is_got_over)
{
    struct world world = { .now_ns = NS_PER_S, .boot_ns = 7777 * NS_PER_S, .ppm = 20, .random = 1 };

    for (int64_t jump_ns = -NS_PER_S; jump_ns <= NS_PER_S; jump_ns += NS_PER_S) {
        world.boot_ns += jump_ns;
        ck_assert_int_lt(worst_error_ns(&world, 300), LIMIT_NS);
    }
}

SUITE("device_clock", drift_does_not_add_up_over_an_hour, a_jump_either_way_is_got_over)
