#include "analysis/energy.h"

static void integrate(struct meters *meters, struct reading from, struct reading to)
{
    for (struct meter *meter = meters->items; meter < meters->items + meters->count; meter++) {
        int64_t start_ns = from.time_ns > meter->from_ns ? from.time_ns : meter->from_ns;
        int64_t end_ns = to.time_ns < meter->to_ns ? to.time_ns : meter->to_ns;

        if (start_ns >= end_ns || meter->from_ns == TIME_UNKNOWN)
            continue;

        double middle_ns = (double)(start_ns - from.time_ns) + (double)(end_ns - start_ns) / 2;
        double slope = (to.value - from.value) / (double)(to.time_ns - from.time_ns);
        double joules = (from.value + slope * middle_ns) * seconds(end_ns - start_ns);

        meter->joules = isnan(meter->joules) ? joules : meter->joules + joules;
    }
}

void meters_add_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    if (!series->is_power)
        return;

    struct reading first = { -TIME_MAX, value }, last = { series->last_ns, series->last_value };
    integrate(context, series->tally.count ? last : first, (struct reading){ time_ns, value });
}

void meters_finish(struct meters *meters, const struct counters *counters)
{
    VECTOR_FOREACH (series, &counters->series)
        if (series->is_power && series->tally.count > 0)
            integrate(meters, (struct reading){ series->last_ns, series->last_value },
                      (struct reading){ TIME_MAX, series->last_value });
}
