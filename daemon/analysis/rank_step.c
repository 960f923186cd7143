#include "analysis/rank_step.h"

#include "base/text.h"

struct visit {
    rank_step_visitor *visitor;
    void *context;
};

static bool read_step(void *context, sqlite3_value **columns)
{
    const struct visit *visit = context;
    struct rank_step step = {
        .host_start_ns = time_or(value_time(columns[2]), 0),
        .host_launched_ns = value_time(columns[3]),
        .host_end_ns = value_time(columns[4]),
        .device_start_ns = value_time(columns[5]),
        .device_launched_ns = value_time(columns[6]),
        .device_end_ns = value_time(columns[7]),
        .host_prepared_ns = value_time(columns[8]),
    };

    return visit->visitor(visit->context, sqlite3_value_int64(columns[0]),
                          (int32_t)clamp(sqlite3_value_int64(columns[1]), 0, INT32_MAX), &step);
}

int rank_steps_visit(struct session *session, const char *condition, rank_step_visitor *visit,
                     void *context, struct error *error)
{
    AUTO_FREE char *sql =
        text_format("SELECT scan(?, process, batch, host_start_ns, host_launched_ns, host_end_ns, "
                    "device_start_ns, device_launched_ns, device_end_ns, host_prepared_ns) "
                    "FROM rank_step_rows WHERE %s",
                    condition);

    return sql ? rows_scan(session, sql, read_step, &(struct visit){ visit, context }, error)
               : error_no_memory(error);
}
