
#include "base/json.h"
#include "base/text.h"
#include "import/service_profiler.h"
#include "session/foreign.h"
#include "session/session.h"

#define META_MAX 256

/* The old calls' table, and that of the new ones. */
#define FROM_MSTX                                                                          \
    "SELECT '' AS name, '' AS domain, message AS text, flag = 2 AS is_span, timestamp AS " \
    "start_ns, iif(flag = 2, endTimestamp, timestamp) AS end_ns, pid, tid, rowid AS n FROM Mstx"
#define FROM_SLICE                                                                     \
    "SELECT name, cat AS domain, args AS text, duration > 0 AS is_span, timestamp AS " \
    "start_ns, timestamp + duration AS end_ns, pid, tid, rowid AS n FROM slice"
#define FROM_NOTHING                                                                            \
    "SELECT 0 AS name, 0 AS domain, 0 AS text, 0 AS is_span, 0 AS start_ns, 0 AS end_ns, 0 AS " \
    "pid, 0 AS tid, 0 AS n WHERE 0"

/* From 2001 to 2096. A span that began before the capture has a start of 0, or a stale one. */
#define END_IS_SOUND "(typeof(end_ns) = 'integer' AND end_ns BETWEEN 1e18 AND 4e18)"
#define START_IS_SOUND "(typeof(start_ns) = 'integer' AND end_ns - start_ns BETWEEN 0 AND 86400e9)"

static int damaged(const struct raw_file *file, struct error *error)
{
    return error_set(error, -EBADMSG, "bad_capture", "cannot read %s: %s", file->path,
                     sqlite3_errmsg(file->db));
}

static void close_file(struct raw_file *file)
{
    sqlite3_finalize(TAKE(file->rows));
    sqlite3_close(TAKE(file->db));
}

static int open_file(struct raw_file *file, struct error *error)
{
    AUTO_FREE char *log = text_format("%s-wal", file->path);

    if (access(file->path, R_OK) < 0 || (log && access(log, R_OK) < 0 && errno == EACCES))
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", file->path);
    return foreign_open(&file->db, file->path) == SQLITE_OK ? 0 : damaged(file, error);
}

/* Each appears at its first use. */
static bool has_table(const struct raw_file *file, const char *name)
{
    return foreign_has(file->db, name, NULL);
}

static int query_events(const struct raw_file *file, sqlite3_stmt **ret, const char *columns,
                        const char *rest, struct error *error)
{
    const char *old = file->events_sql ?: has_table(file, "Mstx") ? FROM_MSTX : FROM_NOTHING;
    AUTO_FREE char *sql = text_format("SELECT %s FROM (%s UNION ALL %s) %s", columns, old,
                                      has_table(file, "slice") ? FROM_SLICE : FROM_NOTHING, rest);

    if (!sql)
        return error_no_memory(error);
    return sqlite3_prepare_v2(file->db, sql, -1, ret, NULL) == SQLITE_OK ? 0 : damaged(file, error);
}

static const char *text_at(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column) ?: "";
}

static int read_meta(struct raw_file *file, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int result = SQLITE_DONE;

    if (!has_table(file, "Meta"))
        return 0;
    if (sqlite3_prepare_v2(file->db, "SELECT substr(name, 1, 100), substr(value, 1, 255) FROM Meta",
                           -1, &row, NULL) != SQLITE_OK)
        return damaged(file, error);
    while (json_object_size(file->meta) < META_MAX && (result = sqlite3_step(row)) == SQLITE_ROW)
        if (mindie_is_setting(text_at(row, 0)))
            json_object_set_new(file->meta, text_at(row, 0), json_text_or_null(text_at(row, 1)));
    return result == SQLITE_DONE || result == SQLITE_ROW ? 0 : damaged(file, error);
}

static int read_extent(struct raw_file *file, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = query_events(file, &row,
                         "min(iif(" START_IS_SOUND ", start_ns, end_ns)), max(end_ns), max(pid), "
                         "max(name = 'httpReq' OR instr(text, 'httpReq') > 0)",
                         "WHERE " END_IS_SOUND, error);

    if (r < 0)
        return r;
    if (sqlite3_step(row) != SQLITE_ROW)
        return damaged(file, error);

    bool has_events = sqlite3_column_type(row, 0) != SQLITE_NULL;
    file->first_ns = has_events ? sqlite3_column_int64(row, 0) : UNKNOWN;
    file->last_ns = has_events ? sqlite3_column_int64(row, 1) : UNKNOWN;
    file->pid = sqlite3_column_int(row, 2) ?: file->pid;
    file->takes_requests = sqlite3_column_int(row, 3);
    return 0;
}

int raw_file_describe(struct raw_file *file, const char *path, struct error *error)
{
    const char *host = text_after(basename(path), RAW_FILE_PREFIX), *dash = strrchr(host, '-');

    file->path = strdup(path);
    file->host = text_copy(host, dash ? (size_t)(dash - host) : 0);
    file->pid = dash ? strtol(dash + 1, NULL, 10) : 0;
    return file->path && file->host ? 0 : error_no_memory(error);
}

int raw_file_survey(struct raw_file *file, struct error *error)
{
    file->meta = json_object();
    if (!file->meta)
        return error_no_memory(error);

    int r = open_file(file, error) ?: read_meta(file, error) ?: read_extent(file, error);
    int64_t parent_pid = facts_number(file->meta, "ppid");
    file->parent_pid = parent_pid == UNKNOWN ? 0 : parent_pid;
    close_file(file);
    return r;
}

static int begin_reading(struct raw_file *file, struct error *error)
{
    return open_file(file, error)
               ?: query_events(file, &file->rows,
                               "name, domain, text, is_span, iif(" START_IS_SOUND
                               ", start_ns, 0), iif(" END_IS_SOUND ", end_ns, 0), tid",
                               "ORDER BY 6, n", error);
}

int raw_file_step(struct raw_file *file, struct error *error)
{
    int r = file->db ? 0 : begin_reading(file, error);

    if (r < 0)
        return r;

    int result = sqlite3_step(file->rows);
    file->has_event = result == SQLITE_ROW;
    if (!file->has_event) {
        r = result == SQLITE_DONE ? 0 : damaged(file, error);
        close_file(file);
        return r;
    }
    file->event = (struct mindie_event){
        .name = text_at(file->rows, 0),
        .domain = text_at(file->rows, 1),
        .text = text_at(file->rows, 2),
        .is_span = sqlite3_column_int(file->rows, 3),
        .start_ns = sqlite3_column_int64(file->rows, 4),
        .end_ns = sqlite3_column_int64(file->rows, 5),
        .tid = sqlite3_column_int(file->rows, 6),
        .process = file,
    };
    return 0;
}

void raw_file_clear(struct raw_file *file)
{
    close_file(file);
    json_decref(file->meta);
    free(file->events_sql);
    free(file->folder);
    free(file->host);
    free(file->path);
}
