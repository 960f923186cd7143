#include "session/views.h"

#include "base/text.h"
#include "session/format.h"

#define VIEW_START "\nCREATE VIEW "

/* Temporary views hide the file's, and work while those are turned off. */
static int define_view(struct session *session, const char *definition, struct error *error)
{
    AUTO_FREE char *sql = text_format("CREATE TEMP VIEW IF NOT EXISTS %s", definition);
    AUTO_STATEMENT statement = NULL;

    if (!sql)
        return error_no_memory(error);
    return session_prepare(session, &statement, sql, error) /* takes the first statement */
               ?: session_step(session, statement, error);
}

int views_define(struct session *session, struct error *error)
{
    int r = 0;

    for (const char *at = session_schema; r >= 0 && (at = strstr(at, VIEW_START));)
        r = define_view(session, at += strlen(VIEW_START), error);
    return r;
}
