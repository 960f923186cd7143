#include "import/operators/concurrency.h"

#include <sys/param.h>

#include "base/superkernel.h"

#define IS_SUPERKERNEL "type IS '" SUPERKERNEL_TYPE "'"
#define IS_ON_AI_CPU "(unit IS 'ai_cpu' AND activity IS 'computing')"

/* The rows of a sweep. `is_one` tells the operators that it is about. */
#define ROWS(is_one)                                                                    \
    "SELECT kind, start_ns, start_ns + duration_ns, " is_one ", stream "                \
    "FROM operator_rows o CROSS JOIN operator_kinds k ON k.id = kind WHERE o.id >= ?1 " \
    "AND profile = ?2 AND activity IS NOT NULL "                                        \
    "AND EXISTS (SELECT 1 FROM operator_kinds WHERE profile = ?2 AND " is_one ") "

struct run {
    int64_t kind, start_ns, end_ns;
    bool is_one;
    int64_t stream;
};

static sqlite3_stmt *select_runs(struct loader *loader, const struct profile *profile,
                                 const char *sql)
{
    writer_execute(loader->writer, "DELETE FROM kind_times");
    return writer_select(loader->writer, sql, INTEGER(loader->now.first_operator),
                         INTEGER(profile->id));
}

static bool next_run(struct loader *loader, sqlite3_stmt *row, struct run *ret)
{
    if (!writer_next(loader->writer, row))
        return false;
    *ret = (struct run){ sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                         sqlite3_column_int64(row, 2), sqlite3_column_int(row, 3),
                         sqlite3_column_int64(row, 4) };
    return true;
}

static void add_time(void *writer, int64_t kind, int64_t time_ns)
{
    writer_put(writer,
               "INSERT INTO kind_times VALUES (?1, ?2) "
               "ON CONFLICT DO UPDATE SET time_ns = time_ns + ?2",
               INTEGER(kind), INTEGER(time_ns));
}

/*
 * A stream runs one kernel at a time, so what lies within a superkernel there is a part of it. The
 * parts must fill half of it, since a short neighbour can be stamped a little early.
 */
static void mark_enclosing(struct loader *loader, const struct profile *profile)
{
    sqlite3_stmt *row = select_runs(
        loader, profile, ROWS(IS_SUPERKERNEL) "AND stream IS NOT NULL ORDER BY stream, 2, 4 DESC");
    struct run whole = { 0 };

    for (struct run run; next_run(loader, row, &run);)
        if (run.is_one)
            whole = run;
        else if (whole.is_one && run.stream == whole.stream && run.start_ns < whole.end_ns)
            add_time(loader->writer, whole.kind, MIN(run.end_ns, whole.end_ns) - run.start_ns);
    writer_execute(loader->writer, "UPDATE operator_kinds SET unit = 'enclosing' FROM kind_times "
                                   "WHERE id = kind AND 2 * time_ns >= total_ns");
}

static void measure_ai_cpu(struct loader *loader, const struct profile *profile)
{
    sqlite3_stmt *row =
        select_runs(loader, profile,
                    loader->now.is_out_of_order ? ROWS(IS_ON_AI_CPU) "ORDER BY 2"
                                                : ROWS(IS_ON_AI_CPU) "ORDER BY o.id");
    struct ai_cpu_watch watch = { add_time, loader->writer };

    for (struct run run; next_run(loader, row, &run);)
        ai_cpu_watch_add(&watch, run.kind, run.is_one, run.start_ns, run.end_ns);
    ai_cpu_watch_finish(&watch);
    writer_put(loader->writer,
               "REPLACE INTO operator_metrics "
               "SELECT id, 'hidden_ratio', 1 - coalesce(1.0 * time_ns / total_ns, 0) "
               "FROM operator_kinds LEFT JOIN kind_times ON kind = id "
               "WHERE profile = ? AND total_ns > 0 AND " IS_ON_AI_CPU,
               INTEGER(profile->id));
}

void concurrency_note(struct loader *loader)
{
    for (size_t i = 0; i < loader->now.profile_count; i++) {
        mark_enclosing(loader, &loader->now.profiles[i]);
        measure_ai_cpu(loader, &loader->now.profiles[i]);
    }
}
