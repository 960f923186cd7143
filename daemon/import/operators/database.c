#include "import/operators/database.h"

#include <sys/stat.h>

#include "base/parse/input.h"
#include "base/text.h"
#include "session/foreign.h"
#include "session/session.h"

#define STEPS_BETWEEN_REPORTS 100000

struct database {
    struct loader *loader;
    const char *path;
    sqlite3 *db;
    struct error *error;
    int failure;
    int64_t bytes_left;
};

struct strview column_text(sqlite3_stmt *row, int column)
{
    return strview_trim(strview_of((const char *)sqlite3_column_text(row, column)));
}

int64_t column_integer(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL ? UNKNOWN
                                                           : sqlite3_column_int64(row, column);
}

int64_t column_index(sqlite3_stmt *row, int column)
{
    int64_t value = column_integer(row, column);

    return value >= 0 && value <= INT32_MAX ? value : UNKNOWN;
}

static void database_close(struct database *database)
{
    sqlite3_close(database->db);
}

static int check(struct database *database, int status)
{
    if (!database->failure && status != SQLITE_OK && status != SQLITE_DONE)
        database->failure = error_bad_file(database->error, "cannot read %s: %s", database->path,
                                           sqlite3_errmsg(database->db));
    return database->failure;
}

/* SQLite cannot tell how far it is. Its steps are taken for a quarter of a byte each. */
static int report_progress(void *context)
{
    struct database *database = context;
    int64_t bytes =
        database->bytes_left > STEPS_BETWEEN_REPORTS / 4 ? STEPS_BETWEEN_REPORTS / 4 : 0;

    database->bytes_left -= bytes;
    database->failure =
        database->failure ?: loader_advance(database->loader, bytes, database->error);
    return database->failure;
}

static int open_file(struct database *database)
{
    if (check(database, foreign_open(&database->db, database->path)) == 0)
        sqlite3_progress_handler(database->db, STEPS_BETWEEN_REPORTS, report_progress, database);
    return database->failure;
}

static void append_column(struct database *database, sqlite3_str *sql, const char *table,
                          struct strview names)
{
    struct strview first = strview_split(&(struct strview){ names.bytes, names.size }, '|');
    char name[64] = "";

    while (names.size &&
           !foreign_has(database->db, table, strview_copy(strview_split(&names, '|'), name, 64)))
        name[0] = '\0';
    sqlite3_str_appendf(sql, "%s AS %.*s", name[0] ? name : "NULL", STRVIEW_SHOWN(first));
}

static int make_view(struct database *database, const struct database_table *table)
{
    sqlite3_str *builder = sqlite3_str_new(database->db);

    sqlite3_str_appendf(builder, "CREATE TEMP VIEW v_%s AS SELECT ", table->name);
    for (struct strview columns = strview_of(table->columns); columns.size;) {
        append_column(database, builder, table->name, strview_split(&columns, ' '));
        sqlite3_str_appendall(builder, columns.size ? ", " : " ");
    }
    sqlite3_str_appendf(builder,
                        foreign_has(database->db, table->name, NULL) ? "FROM main.%s" : "WHERE 0",
                        table->name);

    char *sql = sqlite3_str_finish(builder);
    int status = sql ? sqlite3_exec(database->db, sql, NULL, NULL, NULL) : SQLITE_NOMEM;
    sqlite3_free(sql);
    return check(database, status);
}

static int run_pass(struct database *database, const struct database_pass *pass)
{
    AUTO_STATEMENT row = NULL;

    if (!pass->take)
        return check(database, sqlite3_exec(database->db, pass->sql, NULL, NULL, NULL));

    int status = sqlite3_prepare_v2(database->db, pass->sql, -1, &row, NULL);
    while (row && (status = sqlite3_step(row)) == SQLITE_ROW)
        pass->take(database->loader, row);
    return check(database, status);
}

int database_read(struct loader *loader, const char *path, const struct database_table *tables,
                  const struct database_pass *passes, double share, struct error *error)
{
    static const struct database_table strings = { "STRING_IDS", "id value" };
    static const struct database_pass index_strings = {
        .sql = "CREATE TEMP TABLE strings (id INTEGER PRIMARY KEY, value); INSERT OR IGNORE INTO "
               "temp.strings SELECT * FROM v_STRING_IDS WHERE typeof(id) = 'integer'"
    };
    CLEANUP(database_close) struct database database = { loader, path, .error = error };
    struct stat status;

    if (stat(path, &status) < 0 || access(path, R_OK) < 0)
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", path);
    database.bytes_left = (int64_t)((double)status.st_size * share);

    int r = open_file(&database) ?: make_view(&database, &strings) ?: run_pass(&database, &index_strings);
    for (; r >= 0 && tables->name; tables++)
        r = make_view(&database, tables);
    for (; r >= 0 && passes->sql; passes++)
        r = run_pass(&database, passes);
    return r ?: loader_advance(loader, database.bytes_left, error);
}

static bool has_row(sqlite3 *db, const char *table)
{
    AUTO_FREE char *sql = text_format("SELECT 1 FROM %s", table);
    AUTO_STATEMENT row = NULL;

    return sql && foreign_has(db, table, NULL) &&
           sqlite3_prepare_v2(db, sql, -1, &row, NULL) == SQLITE_OK &&
           sqlite3_step(row) == SQLITE_ROW;
}

bool database_has_operators(const char *path)
{
    AUTO_DATABASE db = NULL;

    return foreign_open(&db, path) == SQLITE_OK &&
           (has_row(db, "COMPUTE_TASK_INFO") || has_row(db, "COMMUNICATION_OP"));
}
