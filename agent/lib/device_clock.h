/*
 * Puts a device's stamps on the host's clock, without ever waiting for the device.
 *
 * An event cannot happen before the host has asked for it, so each one gives a lower bound on the
 * offset between the clocks. On an idle stream that bound is short only by the time of a launch.
 * The best bound is kept, and loses value with age as fast as the clocks may drift apart.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define DEVICE_CLOCK_DRIFT_PPM 100 /* two crystals, each off by up to 50 */

/* All zeroes before the first event. */
struct device_clock {
    bool is_set;
    int64_t stamp_ns, offset_ns; /* the best bound on host less device, and where it was taken */
};

/* What to add to a stamp. */
static inline int64_t device_clock_offset(const struct device_clock *clock, int64_t stamp_ns)
{
    return clock->offset_ns -
           llabs(stamp_ns - clock->stamp_ns) / (1000000 / DEVICE_CLOCK_DRIFT_PPM);
}

/* An event had that stamp, and happened between those two times of the host. */
static inline void device_clock_note(struct device_clock *clock, int64_t stamp_ns,
                                     int64_t recorded_ns, int64_t seen_ns)
{
    int64_t time_ns = stamp_ns + device_clock_offset(clock, stamp_ns);

    /* A time after it was seen means that a clock has jumped, or is being slewed. */
    if (!clock->is_set || time_ns < recorded_ns || time_ns > seen_ns)
        *clock = (struct device_clock){ true, stamp_ns, recorded_ns - stamp_ns };
}
