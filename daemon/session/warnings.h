/* RECORDED_WARNINGS selects the `code` and `message` of what a session says of its own recording.
 */
#pragma once

/* The code of the warning that the daemon stored about a limit or a failure that ended a window. */
#define ENDING_CODE "iif(stop_reason = 'free_space', 'disk_full', stop_reason)"

// clang-format off
#define ENDED_EARLY                                                                              \
    "(state = 'interrupted' OR stop_reason IN "                                                  \
    "('shutdown', 'time_limit', 'size_limit', 'free_space', 'engine_gone'))"
#define RECORDED_WARNINGS                                                                        \
    "SELECT 'ended_early' AS code, printf('%s; it covers only the first %.1f s', coalesce("      \
    "  (SELECT message FROM warnings WHERE code = " ENDING_CODE "), "                            \
    "  'the capture ended early: ' || CASE "                                                     \
    "    WHEN state = 'interrupted' THEN 'it was interrupted when npuprofd or its host died' "   \
    "    WHEN stop_reason = 'shutdown' THEN 'npuprofd was stopped or restarted' "                \
    "    WHEN stop_reason = 'engine_gone' THEN 'the engine that opened it has exited' "          \
    "    ELSE stop_reason END), duration_ns / 1e9) AS message "                                  \
    "FROM session WHERE " ENDED_EARLY " UNION ALL "                                              \
    "SELECT code, message FROM (SELECT * FROM warnings ORDER BY rowid) WHERE NOT EXISTS "        \
    "(SELECT 1 FROM session WHERE " ENDED_EARLY " AND code = " ENDING_CODE ")"
// clang-format on
