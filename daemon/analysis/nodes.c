#include "analysis/nodes.h"

#include "session/rows.h"

int nodes_list(struct session *session, json_t **ret, struct error *error)
{
    return rows_objects(
        session,
        "SELECT name, session, state, start_ns / 1e9 AS start_s, "
        "(end_ns - start_ns) / 1e9 AS duration_s, offset_ns / 1e6 AS clock_offset_ms, "
        "bound_ns / 1e6 AS clock_bound_ms, round(drift_ppm, 1) AS clock_drift_ppm, "
        "coalesce(legs, 0) AS prefilled_requests FROM nodes LEFT JOIN (SELECT node, count(*) "
        "AS legs FROM leg_rows WHERE is_prefill GROUP BY node) ON node = id ORDER BY id",
        0, ret, error);
}
