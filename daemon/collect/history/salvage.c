#include "collect/history/salvage.h"

#include "session/session.h"

#define COLUMNS 4
#define SKIP_MAX (INT64_C(1) << 32)

/* Copies rows from `*next` on, which it advances, until they end or one cannot be read. */
static int copy_rows(sqlite3_stmt *rows, sqlite3_stmt *insert, int64_t *next, bool *ret_has_ended)
{
    int status;

    sqlite3_reset(rows);
    sqlite3_bind_int64(rows, 1, *next);
    while ((status = sqlite3_step(rows)) == SQLITE_ROW) {
        int64_t id = sqlite3_column_int64(rows, COLUMNS);

        if (id < *next || id > INT64_MAX / 2)
            break;
        for (int column = 0; column < COLUMNS; column++)
            sqlite3_bind_value(insert, column + 1, sqlite3_column_value(rows, column));
        sqlite3_step(insert);
        if ((status = sqlite3_reset(insert)) != SQLITE_OK)
            return status;
        *next = id + 1;
    }
    *ret_has_ended = status == SQLITE_DONE;
    return SQLITE_OK;
}

/* It gets past a damaged page by ever longer leaps. */
static int copy_table(sqlite3 *from, const char *select_sql, sqlite3 *to, const char *insert_sql)
{
    AUTO_STATEMENT rows = NULL;
    AUTO_STATEMENT insert = NULL;
    bool has_ended = sqlite3_prepare_v2(from, select_sql, -1, &rows, NULL) != SQLITE_OK;
    int status = sqlite3_prepare_v2(to, insert_sql, -1, &insert, NULL);

    for (int64_t next = 0, skip = 1; status == SQLITE_OK && !has_ended && skip < SKIP_MAX;
         next += skip) {
        int64_t first = next;

        status = copy_rows(rows, insert, &next, &has_ended);
        skip = next > first ? 1 : skip + skip / 8 + 1;
    }
    return status;
}

int salvage_history(sqlite3 *db, const char *damaged_path)
{
    sqlite3 *damaged = NULL;
    int status = SQLITE_OK;

    if (sqlite3_open_v2(damaged_path, &damaged, SQLITE_OPEN_READONLY, NULL) == SQLITE_OK) {
        session_distrust(damaged);
        /* With this, SQLite reads a file that has been cut short. */
        sqlite3_db_config(damaged, SQLITE_DBCONFIG_DEFENSIVE, 0, NULL);
        sqlite3_db_config(damaged, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1, NULL);
        status = copy_table(damaged,
                            "SELECT span_s, start_s, instance, body, rowid FROM rollups"
                            "  WHERE rowid >= ? ORDER BY rowid",
                            db, "INSERT OR IGNORE INTO disk.rollups VALUES (?, ?, ?, ?)");
        status = status
                     ?: copy_table(damaged,
                                   "SELECT kind, unix_ms, instance, body, rowid FROM notes"
                                   "  WHERE rowid >= ? ORDER BY rowid",
                                   db, "INSERT INTO disk.notes VALUES (?, ?, ?, ?)");
    }
    sqlite3_close(damaged);
    return status;
}
