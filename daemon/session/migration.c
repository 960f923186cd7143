#include "session/migration.h"

#include "session/batch_finder.h"
#include "session/views.h"

/* Format 1 kept the times of operators since the Unix epoch. */
#define REBASED(time) time " - (SELECT origin_ns FROM main.session) AS " time

// clang-format off
#define REBASED_OPERATOR_TABLES \
    "CREATE TEMP VIEW operator_rows AS SELECT id, kind, track, stream, " REBASED("start_ns") ", " \
    "duration_ns, step, batch, launch_track, " REBASED("launch_ns") ", call_track, " \
    REBASED("call_ns") " FROM main.operator_rows;" \
    "CREATE TEMP VIEW step_rows AS SELECT rowid AS rowid, profile, step, batch, " \
    REBASED("start_ns") ", computing_ns, communication_ns, overlapped_ns, free_ns, bubble_ns, " \
    "preparing_ns FROM main.step_rows;" \
    "CREATE TEMP VIEW collective_rows AS SELECT id, profile, step, name, type, group_id, " \
    REBASED("start_ns") ", duration_ns, transit_ns, wait_ns, synchronization_ns, NULL AS batch " \
    "FROM main.collective_rows;" \
    "CREATE TEMP VIEW tracks AS " \
    "SELECT *, -(SELECT origin_ns FROM main.session) AS offset_ns FROM main.tracks;" \
    "CREATE TEMP VIEW track_values AS SELECT track, " REBASED("time_ns") ", value " \
    "FROM main.track_values;"

/* Until format 3 a span was a row, which is a pack of one. */
#define PACKED_SPANS \
    "CREATE TEMP VIEW span_rows AS SELECT * FROM main.span_rows;" \
    "CREATE TEMP VIEW span_packs AS SELECT rowid AS rowid, 1 AS count, thread, NULL AS threads, " \
    "name, NULL AS names, start_ns, NULL AS starts, duration_ns, NULL AS durations, " \
    "length(CAST(attributes AS BLOB)) AS text_end, NULL AS text_ends, attributes AS text " \
    "FROM main.span_rows;"

/* As record/rank_steps.c makes them. MATERIALIZED keeps a query's filters from batch_of(). */
#define STEPS_FROM_SPANS \
    "WITH every AS (SELECT thread, name, start_ns, start_ns + duration_ns AS end_ns " \
    "  FROM span_rows UNION ALL SELECT thread, name, start_ns, NULL FROM open_spans), " \
    "sorted AS MATERIALIZED (SELECT process, start_ns, max(end_ns) AS end_ns, " \
    "  n.name != 'forward' AS is_dummy FROM every CROSS JOIN names n ON n.id = every.name " \
    "  CROSS JOIN threads t ON t.id = thread WHERE n.name IN ('forward', 'dummy_forward') " \
    "  GROUP BY 1, 2 ORDER BY 1, 2), " \
    "tied AS MATERIALIZED (SELECT *, iif(is_dummy, NULL, batch_of(0, process, start_ns)) AS batch " \
    "  FROM sorted) " \
    "SELECT process, start_ns AS host_start_ns, end_ns AS host_end_ns, NULL AS device_start_ns, " \
    "  NULL AS device_end_ns, batch, NULL AS engine_step, NULL AS is_graph, " \
    "  NULL AS padded_tokens, is_dummy, NULL AS host_launched_ns, NULL AS device_launched_ns, " \
    "  NULL AS host_prepared_ns FROM tied"
// clang-format on

/* Each shows a file of its format as today's, so a change to the schema extends every one. */
static const char *const migrations[SESSION_FORMAT_VERSION] = {
    [1] = "CREATE TEMP VIEW batch_rows AS SELECT *, NULL AS padded_tokens, NULL AS held_by "
          "FROM main.batch_rows;"
          "CREATE TEMP VIEW rank_step_rows AS " STEPS_FROM_SPANS ";"
          "CREATE TEMP TABLE frames (id INTEGER PRIMARY KEY, function, file, line);"
          "CREATE TEMP TABLE stack_nodes (id INTEGER PRIMARY KEY, parent, frame);"
          "CREATE TEMP TABLE stack_kinds (id INTEGER PRIMARY KEY, stack, state, span, holds_gil);"
          "CREATE TEMP TABLE stack_log (thread, start_ns, period_ns, entries);"
          "CREATE TEMP TABLE stack_receipts (process, hz, stored, torn, missed, dropped);"
          "CREATE TEMP VIEW request_rows AS "
          "SELECT *, NULL AS submitted_ns, NULL AS queued_ns FROM main.request_rows;"
          "CREATE TEMP VIEW leg_rows AS "
          "SELECT *, NULL AS submitted_ns, NULL AS queued_ns FROM "
          "main.leg_rows;" REBASED_OPERATOR_TABLES PACKED_SPANS,
    [2] = "CREATE TEMP VIEW tracks AS SELECT *, 0 AS offset_ns FROM main.tracks;" PACKED_SPANS,
};

int migration_apply(struct session *session, int format, struct error *error)
{
    if (format == SESSION_FORMAT_VERSION)
        return 0;
    if (format < 1)
        return session_damaged(session, "it has no format", error);
    if (batch_finder_lend(session->db) != SQLITE_OK)
        return error_no_memory(error);
    return session_execute(session, migrations[format], error) ?: views_define(session, error);
}
