#include "analysis/compare/losses.h"

#include "analysis/counters.h"
#include "base/text.h"

/* Events that were never produced, so that the receipt's counts add up without them. */
static const char lost_events_sql[] =
    "SELECT 'its window is still open' AS what FROM session WHERE state = 'recording'"
    " UNION SELECT 'a process joined late or was left out' FROM warnings"
    "  WHERE code IN ('agent_late', 'agent_refused', 'too_many_processes')"
    " UNION SELECT 'a hook on the engine did not work' FROM process_facts"
    "  JOIN processes p ON p.id = process WHERE role IS NOT 'worker' AND value != ''"
    "  AND (key GLOB 'warning.hook.*' OR key IN ('warning.plugin', 'warning.relay'))"
    " UNION SELECT 'a scheduler left in the middle of its requests' FROM request_rows r"
    "  JOIN (SELECT instance, max(left_ns) AS left_ns FROM processes"
    "        WHERE id IN (SELECT process FROM schedulers) GROUP BY instance) USING (instance)"
    "  WHERE finished_ns IS NULL AND coalesce(last_token_ns, first_seen_ns) <= left_ns";

int losses_read(struct losses *losses, struct session *session, struct error *error)
{
    AUTO(counters) counters = NULL;
    int r = rows_objects(session, lost_events_sql, 0, &losses->events, error);

    r = r ?: counters_load(&counters, session, error);
    r = r ?: counters_scan(counters, session, NULL, NULL, error);
    if (r != 0)
        return r;
    losses->cpu_wait = NAN;
    losses->lacks_power = counters_lack_a_card(counters);
    VECTOR_FOREACH (series, &counters->series) {
        losses->lacks_power |= series->is_power && series->longest_gap_ns > SENSOR_GAP_NS;
        if (text_equal(series->metric, "process.busiest_wait_pct"))
            losses->cpu_wait = fmax(losses->cpu_wait, tally_mean(&series->tally) / 100);
    }
    return 0;
}
