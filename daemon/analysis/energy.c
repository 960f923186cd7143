#include "analysis/energy.h"

#include <sys/param.h>

// clang-format off
static const char owners_sql[] =
    "WITH uses AS (SELECT DISTINCT instance, " NODE_OF("p.id") " AS node, "
    "    coalesce(card, d.id) AS card FROM processes p "
    "  LEFT JOIN devices d ON d.id = " DEVICE_ROW(NODE_OF("p.id"), "device")
    "  WHERE device NOT NULL OR role GLOB '*worker*'), "
    "powers AS (SELECT s.id, node, coalesce(card, d.id) AS card FROM series s "
    "  JOIN devices d ON d.id = " DEVICE_ROW("node", "device") " WHERE metric = '" METRIC_POWER "'), "
    "unclear AS (SELECT instance FROM "
    "  (SELECT *, count(*) OVER (PARTITION BY node, card) AS users FROM uses) "
    "  LEFT JOIN powers USING (node, card) WHERE powers.id IS NULL OR users > 1) "
    "SELECT id, instance FROM powers JOIN uses USING (node, card) WHERE instance NOT IN unclear";
// clang-format on

/* A moment's outage does not cost an hour its figure. */
#define UNKNOWN_SHARE_MAX 0.01

int meters_assign_cards(struct counters *counters, struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, owners_sql, error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0) {
        ptrdiff_t index = rows_find(&counters->series, sqlite3_column_int64(row, 0));

        if (index >= 0)
            counters->series.items[index].instance_id = sqlite3_column_int64(row, 1);
    }
    return r;
}

static void integrate(struct meters *meters, const struct series *series, struct reading from,
                      struct reading to)
{
    for (struct meter *meter = meters->items; meter < meters->items + meters->count; meter++) {
        int64_t start_ns = from.time_ns > meter->from_ns ? from.time_ns : meter->from_ns;
        int64_t end_ns = to.time_ns < meter->to_ns ? to.time_ns : meter->to_ns;

        if (start_ns >= end_ns || meter->from_ns == TIME_UNKNOWN ||
            (meter->instance_id && meter->instance_id != series->instance_id))
            continue;

        double middle_ns = (double)(start_ns - from.time_ns) + (double)(end_ns - start_ns) / 2;
        double slope = (to.value - from.value) / (double)(to.time_ns - from.time_ns);
        double joules = (from.value + slope * middle_ns) * seconds(end_ns - start_ns);

        meter->joules = isnan(meter->joules) ? joules : meter->joules + joules;
        meter->metered_ns += (double)(end_ns - start_ns);
        meter->unknown_ns += (double)MAX(MIN(end_ns, to.time_ns - SENSOR_GAP_NS) -
                                             MAX(start_ns, from.time_ns + SENSOR_GAP_NS),
                                         0);
    }
}

void meters_add_sample(void *context, const struct series *series, int64_t time_ns, double value)
{
    if (!series->is_power)
        return;

    struct reading first = { -TIME_MAX, value }, last = { series->last_ns, series->last_value };
    integrate(context, series, series->tally.count ? last : first,
              (struct reading){ time_ns, value });
}

void meters_add_readings(struct meters *meters, const struct series *series, const readings *all)
{
    struct reading last = { -TIME_MAX, NAN };

    SPOOL_FOREACH (reading, all) {
        last.value = isnan(last.value) ? reading->value : last.value;
        integrate(meters, series, last, *reading);
        last = *reading;
    }
}

void meters_finish(struct meters *meters, const struct counters *counters)
{
    VECTOR_FOREACH (series, &counters->series)
        if (series->is_power && series->tally.count > 0)
            integrate(meters, series, (struct reading){ series->last_ns, series->last_value },
                      (struct reading){ TIME_MAX, series->last_value });

    bool lacks_a_card = counters_lack_a_card(counters);
    for (struct meter *meter = meters->items; meter < meters->items + meters->count; meter++)
        if ((lacks_a_card && !meter->instance_id) ||
            meter->unknown_ns > UNKNOWN_SHARE_MAX * meter->metered_ns)
            meter->joules = NAN;
}
