#include "analysis/energy.h"

// clang-format off
static const char owners_sql[] =
    "WITH uses AS (SELECT DISTINCT instance, " NODE_OF("p.id") " AS node, "
    "    coalesce(card, d.id) AS card FROM processes p "
    "  LEFT JOIN devices d ON d.id = " DEVICE_ROW(NODE_OF("p.id"), "device")
    "  WHERE device NOT NULL OR role GLOB '*worker*'), "
    "unclear AS (SELECT instance FROM "
    "  (SELECT *, count(*) OVER (PARTITION BY node, card) AS users FROM uses) "
    "  WHERE card IS NULL OR users > 1) "
    "SELECT s.id, instance FROM series s JOIN devices d ON d.id = " DEVICE_ROW("s.node", "device")
    "JOIN uses ON uses.node = s.node AND uses.card = coalesce(d.card, d.id) "
    "WHERE metric = '" METRIC_POWER "' AND instance NOT IN unclear";
// clang-format on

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

void meters_finish(struct meters *meters, const struct counters *counters)
{
    VECTOR_FOREACH (series, &counters->series)
        if (series->is_power && series->tally.count > 0)
            integrate(meters, series, (struct reading){ series->last_ns, series->last_value },
                      (struct reading){ TIME_MAX, series->last_value });
}
