#include "import/operators/strays.h"

#include <inttypes.h>

#include "proto/clock.h"

#define HOUR_NS (3600 * NS_PER_S)

#define OF_OUTPUT "track IN (SELECT id FROM tracks WHERE profile >= ?1)"
#define EVENTS                                                                 \
    "WITH events (start_ns, end_ns) AS NOT MATERIALIZED ("                     \
    "SELECT start_ns, start_ns + duration_ns FROM slice_rows WHERE " OF_OUTPUT \
    " UNION ALL SELECT time_ns, time_ns FROM track_values WHERE " OF_OUTPUT    \
    " UNION ALL SELECT start_ns, start_ns + duration_ns FROM unix_operators WHERE id >= ?2) "

/* A capture reaches out from its operators as far as the first hour in which nothing happened. */
static const char reach_sql[] = EVENTS
    ", hours (hour) AS (SELECT start_ns / ?3 FROM events UNION SELECT end_ns / ?3 FROM events), "
    "own AS (SELECT min(start_ns) / ?3 AS first, max(start_ns) / ?3 AS last "
    "  FROM unix_operators WHERE id >= ?2) "
    "SELECT (SELECT max(hour) * ?3 FROM hours WHERE hour <= first AND hour - 1 NOT IN hours), "
    "(SELECT (min(hour) + 1) * ?3 FROM hours WHERE hour >= last AND hour + 1 NOT IN hours) "
    "FROM own WHERE first IS NOT NULL";

static const char rest_sql[] =
    EVENTS "SELECT min(start_ns) FILTER (WHERE is_near), max(end_ns) FILTER (WHERE is_near), "
           "total(NOT is_near) FROM (SELECT *, start_ns BETWEEN ?3 AND ?4 AS is_near FROM events)";

void strays_drop(struct loader *loader)
{
    struct output_state *now = &loader->now;
    struct writer *writer = loader->writer;
    struct value profile = INTEGER(now->profiles[0].id), first = INTEGER(now->first_operator);

    if (now->last_ns - now->first_ns <= HOUR_NS)
        return;
    writer_flush(writer);

    sqlite3_stmt *row = writer_select(writer, reach_sql, profile, first, INTEGER(HOUR_NS));
    if (!writer_next(writer, row))
        return;

    struct value from = INTEGER(sqlite3_column_int64(row, 0));
    struct value to = INTEGER(sqlite3_column_int64(row, 1));
    row = writer_select(writer, rest_sql, profile, first, from, to);
    if (!writer_next(writer, row) || sqlite3_column_int64(row, 2) == 0)
        return;

    int64_t count = sqlite3_column_int64(row, 2);
    now->first_ns = sqlite3_column_int64(row, 0);
    now->last_ns = sqlite3_column_int64(row, 1);
    writer_warn(writer, "rows_left_out",
                "%s: events that lie over an hour from its operators were left out, %" PRId64
                " in all; they are of another capture, or of another clock",
                now->output->path, count);
    writer_put(writer,
               "DELETE FROM slice_rows WHERE " OF_OUTPUT " AND start_ns NOT BETWEEN ?2 AND ?3",
               profile, from, to);
    writer_put(writer,
               "DELETE FROM track_values WHERE " OF_OUTPUT " AND time_ns NOT BETWEEN ?2 AND ?3",
               profile, from, to);
}

void strays_warn_of_gap(struct loader *loader, int64_t window_ns)
{
    if (window_ns <= HOUR_NS)
        return;

    sqlite3_stmt *row = writer_select(
        loader->writer,
        "SELECT min(start_ns) - lag(max(start_ns + duration_ns)) OVER (ORDER BY start_ns / ?1) "
        "FROM operator_rows GROUP BY start_ns / ?1 ORDER BY 1 DESC LIMIT 1",
        INTEGER(HOUR_NS));
    if (writer_next(loader->writer, row) && sqlite3_column_int64(row, 0) > HOUR_NS)
        writer_warn(loader->writer, "far_apart",
                    "no operator ran for %.0f h of the window, so these are several captures, or "
                    "their clocks differ; to look at one, import only its folders",
                    sqlite3_column_double(row, 0) / HOUR_NS);
}
