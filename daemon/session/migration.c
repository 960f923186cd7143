#include "session/migration.h"

#include "session/views.h"

/* Each shows a file of its format as today's, so a change to the schema extends every one. */
static const char *const migrations[SESSION_FORMAT_VERSION] = {
    [1] = "CREATE TEMP VIEW request_rows AS "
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
