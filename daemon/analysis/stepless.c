#include "analysis/stepless.h"

#define FACT_OF(id, key) \
    "(SELECT value FROM process_facts WHERE process = " id " AND key = '" key "')"

// clang-format off
const char stepless_ranks_sql[] =
    /* Each replica's last three batches. One or two could be in flight as a window opens or ends. */
    "WITH busy AS MATERIALIZED ("
    "  SELECT instance, " FACT_OF("p.id", "dp_rank") " AS replica, "
    "    min(b.start_ns) AS from_ns, max(b.start_ns) AS to_ns "
    "  FROM schedulers s CROSS JOIN processes p ON p.id = s.process "
    "  CROSS JOIN batch_rows b ON b.scheduler = s.id "
    "    AND b.step > (SELECT max(step) FROM batch_rows WHERE scheduler = s.id) - 3 "
    "  GROUP BY s.id HAVING count(*) = 3), "

    /* MindIE's workers record nothing unless the window asks them to. */
    "expected AS MATERIALIZED ("
    "  SELECT DISTINCT p.id, p.instance, rank FROM processes p JOIN busy USING (instance) "
    "  WHERE role GLOB '*worker*' AND rank IS NOT NULL "
    "    AND replica IS " FACT_OF("p.id", "dp_rank") " "
    "    AND joined_ns <= from_ns AND coalesce(left_ns, to_ns) >= to_ns "
    "    AND " FACT_OF("p.id", "engine") " IS NOT 'mindie') "

    "SELECT printf('%s: rank%s %s recorded no step while the scheduler ran batches, so "
    "findings on ranks and operator windows leave %s out; the engine may run its model in a way "
    "that npuprof does not know', name, iif(count(DISTINCT rank) = 1, '', 's'), "
    "replace(group_concat(DISTINCT rank), ',', ', '), iif(count(DISTINCT rank) = 1, 'it', 'them')) "
    "FROM (SELECT * FROM expected WHERE NOT EXISTS "
    "  (SELECT 1 FROM rank_step_rows WHERE process = expected.id) ORDER BY instance, rank) "
    "JOIN instances i ON i.id = instance GROUP BY instance";
// clang-format on
