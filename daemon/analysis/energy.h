/*
 * The energy that devices drew in a span of time. Power is taken to change evenly
 * between two samples, and to stay level before a device's first and after its last.
 * Further than SENSOR_GAP_NS from any sample it is unknown, and so is a sum that rests on that.
 */
#pragma once

#include "analysis/counters.h"

struct meter {
    int64_t from_ns, to_ns;
    double joules;                 /* NAN if it is unknown */
    int64_t instance_id;           /* only the cards that are this instance's; or 0 for all */
    double metered_ns, unknown_ns; /* summed over the cards */
};

struct meters {
    struct meter *items;
    size_t count;
};

static inline struct meter meter_over(int64_t from_ns, int64_t to_ns)
{
    return (struct meter){ from_ns, to_ns, NAN };
}

/*
 * Gives each series of power the instance whose workers run on its card. An instance gets none if
 * it shares a card, since power is measured by card, or if a worker's device is unknown or
 * its card gave no power.
 */
int meters_assign_cards(struct counters *counters, struct session *session, struct error *error);

/* A sample_visitor, whose context is a struct meters. */
void meters_add_sample(void *context, const struct series *series, int64_t time_ns, double value);

/* In its place, for a series of power whose samples were kept. */
void meters_add_readings(struct meters *meters, const struct series *series, const readings *all);

/* After the scan. */
void meters_finish(struct meters *meters, const struct counters *counters);

static inline double meter_watts(const struct meter *meter)
{
    return ratio(meter->joules, elapsed_ms(meter->from_ns, meter->to_ns) / 1000);
}
