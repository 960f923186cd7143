#include "session/migration.h"

#include "session/views.h"

/* Each shows a file of its format as today's, so a change to the schema extends every one. */
static const char *const migrations[SESSION_FORMAT_VERSION] = {
    [1] = "CREATE TEMP TABLE frames (id INTEGER PRIMARY KEY, function, file, line);"
          "CREATE TEMP TABLE stack_nodes (id INTEGER PRIMARY KEY, parent, frame);"
          "CREATE TEMP TABLE stack_kinds (id INTEGER PRIMARY KEY, stack, state, span, holds_gil);"
          "CREATE TEMP TABLE stack_log (thread, start_ns, period_ns, entries);"
          "CREATE TEMP TABLE stack_receipts (process, hz, stored, torn, missed, dropped);"
          "CREATE TEMP VIEW request_rows AS "
          "SELECT *, NULL AS submitted_ns, NULL AS queued_ns FROM main.request_rows;"
          "CREATE TEMP VIEW leg_rows AS "
          "SELECT *, NULL AS submitted_ns, NULL AS queued_ns FROM main.leg_rows",
};

int migration_apply(struct session *session, int format, struct error *error)
{
    if (format == SESSION_FORMAT_VERSION)
        return 0;
    if (format < 1)
        return session_damaged(session, "it has no format", error);
    return session_execute(session, migrations[format], error) ?: views_define(session, error);
}
