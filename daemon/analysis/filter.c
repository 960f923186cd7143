#include "analysis/filter.h"

#include <sys/param.h>

int filter_range(const json_t *params, struct range *ret, struct error *error)
{
    ret->from_ns = params_ns(params, "from", RANGE_ALL.from_ns);
    ret->to_ns = params_ns(params, "to", RANGE_ALL.to_ns);
    if (ret->from_ns >= ret->to_ns)
        return error_set(error, -EINVAL, "invalid_parameter", "from (%gs) must lie before to (%gs)",
                         seconds(ret->from_ns), seconds(ret->to_ns));
    return 0;
}

static const char phase_sql[] =
    "SELECT total(name = ?1), max(iif(name = ?1, time_ns, NULL)), "
    "  max(iif(name = ?1, next_ns, NULL)), substr(group_concat(name, ', '), 1, 300) FROM "
    "(SELECT name, time_ns, lead(time_ns) OVER (ORDER BY time_ns, rowid) AS next_ns FROM "
    "mark_rows)";

int filter_part(struct session *session, const json_t *params, struct range *ret,
                struct error *error)
{
    const char *name = params_text(params, "phase", NULL);
    AUTO_STATEMENT row = NULL;
    int r = filter_range(params, ret, error);

    if (r < 0 || !name || (r = session_prepare(session, &row, phase_sql, error)) < 0)
        return r;
    sqlite3_bind_text(row, 1, name, -1, SQLITE_STATIC);
    r = session_step(session, row, error);
    if (r < 0)
        return r;
    if (sqlite3_column_int(row, 0) == 0)
        return error_set(error, -EINVAL, "no_such_phase",
                         "session %s has no phase '%.100s'; its marks are: %s", session->id, name,
                         row_text(row, 3) ?: "none");
    if (sqlite3_column_int(row, 0) > 1)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "session %s has %d marks called '%.100s'; give from and to instead",
                         session->id, sqlite3_column_int(row, 0), name);

    struct range phase = { row_time(row, 1), time_or(row_time(row, 2), RANGE_ALL.to_ns) };
    *ret = (struct range){ MAX(ret->from_ns, phase.from_ns), MIN(ret->to_ns, phase.to_ns) };
    if (ret->from_ns > ret->to_ns)
        return error_set(error, -EINVAL, "invalid_parameter",
                         "from and to count from the window's opening, and lie outside phase "
                         "'%.100s', which began at %gs",
                         name, seconds(phase.from_ns));
    return 0;
}

int filter_instance(struct session *session, const json_t *params, int64_t *ret,
                    struct error *error)
{
    const char *name = params_text(params, "instance", NULL);
    AUTO_STATEMENT row = NULL;

    if (!name)
        return 0;

    int r = session_prepare(session, &row,
                            "SELECT max(CASE WHEN name = ?1 THEN id END), group_concat(name, ', ') "
                            "FROM instances",
                            error);
    if (r < 0)
        return r;

    sqlite3_bind_text(row, 1, name, -1, SQLITE_STATIC);
    r = session_step(session, row, error);
    if (r < 0)
        return r;
    if (sqlite3_column_type(row, 0) == SQLITE_NULL)
        return error_set(error, -EINVAL, "no_such_instance",
                         "session %s has no instance '%.100s'; it has: %s", session->id, name,
                         row_text(row, 1) ?: "none");
    *ret = sqlite3_column_int64(row, 0);
    return 1;
}
