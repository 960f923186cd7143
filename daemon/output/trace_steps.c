/* Under each rank that has device times, two lanes: its steps on the host, and on the device. */
#include "output/tracer.h"
#include "session/rows.h"

enum {
    COLUMN_HOST_START,
    COLUMN_HOST_END,
    COLUMN_DEVICE_START,
    COLUMN_DEVICE_END,
    COLUMN_IS_DUMMY,
    COLUMN_ARGUMENTS /* the rest, under their names */
};

static const char steps_sql[] =
    "SELECT host_start_ns, host_end_ns, device_start_ns, device_end_ns, is_dummy, "
    "batch AS batch_id, is_graph, padded_tokens FROM rank_step_rows WHERE process = ?1 AND EXISTS "
    "(SELECT 1 FROM rank_step_rows WHERE process = ?1 AND device_start_ns NOT NULL) "
    "ORDER BY host_start_ns";

struct side {
    const char *name;
    int start_column;
    struct lane_tracks lanes;
};

/* False without memory. */
static bool write_step(struct tracer *tracer, const struct traced_process *process,
                       struct side *side, sqlite3_stmt *row)
{
    int64_t end_ns = row_time(row, side->start_column + 1);
    struct range slice = { row_time(row, side->start_column), time_or(end_ns, process->end_ns) };
    struct track track;

    if (slice.from_ns == TIME_UNKNOWN || !tracer_cut(tracer, &slice))
        return true;
    if (!tracer_place(tracer, &side->lanes, process->pid, side->name, slice, &track))
        return false;
    tracer_slice(tracer, track, side->name,
                 sqlite3_column_int(row, COLUMN_IS_DUMMY) ? "dummy step" : "step", slice);
    for (int column = COLUMN_ARGUMENTS; column < sqlite3_column_count(row); column++)
        tracer_number(tracer, sqlite3_column_name(row, column), row_real(row, column));
    if (end_ns == TIME_UNKNOWN)
        tracer_number(tracer, "unfinished", 1);
    tracer_end(tracer);
    return true;
}

static int write_rank(struct tracer *tracer, const struct traced_process *process,
                      sqlite3_stmt *row, struct error *error)
{
    struct side host = { "host", COLUMN_HOST_START }, device = { "device", COLUMN_DEVICE_START };
    int r;

    sqlite3_reset(row);
    sqlite3_bind_int64(row, 1, process->id);
    while ((r = tracer_step(tracer, row, error)) > 0)
        if (!write_step(tracer, process, &host, row) ||
            !write_step(tracer, process, &device, row)) {
            r = error_no_memory(error);
            break;
        }
    lane_tracks_clear(&host.lanes);
    lane_tracks_clear(&device.lanes);
    return r;
}

int trace_steps(struct tracer *tracer, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int64_t has_times = false;
    int r = 0;

    if (tracer_has_layer(tracer, "steps"))
        r = rows_integer(tracer->session,
                         "SELECT 1 FROM rank_step_rows WHERE device_start_ns NOT NULL LIMIT 1",
                         &has_times, error);
    if (r < 0 || !has_times)
        return r;
    r = session_prepare(tracer->session, &row, steps_sql, error);
    VECTOR_FOREACH (process, &tracer->processes)
        r = r ?: write_rank(tracer, process, row, error);
    return r;
}
