#include "analysis/filter.h"

int filter_range(const json_t *params, struct range *ret, struct error *error)
{
    ret->from_ns = params_ns(params, "from", -2 * TIME_MAX);
    ret->to_ns = params_ns(params, "to", 2 * TIME_MAX);
    if (ret->from_ns >= ret->to_ns)
        return error_set(error, -EINVAL, "invalid_parameter", "from (%gs) must lie before to (%gs)",
                         seconds(ret->from_ns), seconds(ret->to_ns));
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
