#include "session/session.h"

#include <sys/param.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "proto/clock.h"
#include "session/fleet.h"
#include "session/foreign.h"
#include "session/format.h"
#include "session/migration.h"

#define LONGEST_VALUE (16 << 20)
#define BUSY_TIMEOUT_MS 2000
#define STEPS_BETWEEN_CHECKS 10000

/* Places in SQLite's header: https://sqlite.org/fileformat.html */
#define HEADER_WRITE_VERSION 18 /* 2 in a file that has a write-ahead log */
#define HEADER_CHANGE_COUNTER 24

void session_free(struct session *session)
{
    if (!session)
        return;
    sqlite3_close(session->db);
    free(session->path);
    free(session->fingerprint);
    free(session->cache_path);
    free(session->id);
    free(session->name);
    free(session->state);
    free(session->level);
    free(session->stop_reason);
    VECTOR_FOREACH (node, &session->nodes)
        free(node->name);
    free(session->nodes.items);
    free(session);
}

int session_damaged(const struct session *session, const char *detail, struct error *error)
{
    return error_set(error, -EBADMSG, "damaged_session",
                     "%s is damaged or cut short (%s); copy it again from its source",
                     session->path, detail);
}

static int not_a_session(const char *path, struct error *error)
{
    return error_set(
        error, -EBADMSG, "not_a_session",
        "%s is not an npuprof session file; 'npuprof import' makes one of a vendor's capture",
        path);
}

static int fail(const struct session *session, struct error *error)
{
    const char *cause = sqlite3_errmsg(session->db);

    switch (sqlite3_errcode(session->db)) {
    case SQLITE_NOTADB:
        return not_a_session(session->path, error);
    case SQLITE_CORRUPT:
    case SQLITE_ERROR:
    case SQLITE_TOOBIG:
        return session_damaged(session, cause, error);
    case SQLITE_INTERRUPT:
        return error_set(error, -ECANCELED, "cancelled", "the reading of %s was cancelled",
                         session->path);
    case SQLITE_BUSY:
        return error_set(error, -EAGAIN, "busy", "%s is locked for writing; try again",
                         session->path);
    default:
        return error_set(error, -EIO, "storage", "cannot read %s: %s", session->path, cause);
    }
}

int session_prepare(struct session *session, sqlite3_stmt **ret, const char *sql,
                    struct error *error)
{
    if (sqlite3_prepare_v2(session->db, sql, -1, ret, NULL) != SQLITE_OK)
        return fail(session, error);
    return 0;
}

int session_execute(struct session *session, const char *sql, struct error *error)
{
    return sqlite3_exec(session->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(session, error);
}

int session_step(struct session *session, sqlite3_stmt *statement, struct error *error)
{
    int status = sqlite3_step(statement);

    if (status != SQLITE_ROW && status != SQLITE_DONE)
        return fail(session, error);
    return status == SQLITE_ROW;
}

static int first_row(struct session *session, sqlite3_stmt **ret, const char *sql,
                     struct error *error)
{
    int r = session_prepare(session, ret, sql, error);
    if (r < 0)
        return r;

    r = session_step(session, *ret, error);
    return r == 0 ? session_damaged(session, "it does not describe itself", error) : r;
}

/* As https://sqlite.org/security.html advises. */
void session_distrust(sqlite3 *db)
{
    sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, LONGEST_VALUE);
    sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
}

static int begin_reading(struct session *session, const char *name, int flags, struct error *error)
{
    sqlite3_close(TAKE(session->db));
    if (sqlite3_open_v2(name, &session->db, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX | flags,
                        NULL) != SQLITE_OK)
        return fail(session, error);
    session_distrust(session->db);
    sqlite3_busy_timeout(session->db, BUSY_TIMEOUT_MS);
    return session_execute(session, "PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0; BEGIN",
                           error);
}

static int check_format(struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r =
        first_row(session, &row, "SELECT * FROM pragma_application_id, pragma_user_version", error);

    if (r < 0)
        return r;
    if (sqlite3_column_int(row, 0) != SESSION_APPLICATION_ID)
        return not_a_session(session->path, error);

    int format = sqlite3_column_int(row, 1);
    if (format > SESSION_FORMAT_VERSION)
        return error_set(error, -EBADMSG, "newer_format",
                         "%s has format %d and this npuprof reads up to %d; upgrade npuprof",
                         session->path, format, SESSION_FORMAT_VERSION);
    sqlite3_reset(row);
    return migration_apply(session, format, error);
}

/*
 * To read an unfinished file SQLite writes an index beside it, and a log if it has none. A failed
 * disk refuses that, and so does someone else's folder.
 */
static int reopen_without_writing(struct session *session)
{
    AUTO_FREE char *log = text_format("%s-wal", session->path);
    bool has_log = !log || access(log, F_OK) == 0;
    AUTO_FREE char *uri = foreign_uri(session->path, has_log ? "readonly_shm=1" : "immutable=1");
    struct error ignored;
    int r = uri ? begin_reading(session, uri, SQLITE_OPEN_URI, &ignored) : -ENOMEM;

    return r ?: check_format(session, &ignored);
}

/* SQLite notices missing pages, but reads zeroes for the missing end of the last one. */
static int check_size(struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = first_row(session, &row, "PRAGMA page_size", error);

    if (r >= 0 && session->file.st_size % sqlite3_column_int(row, 0) != 0)
        return session_damaged(session, "it ends in the middle of a page", error);
    return r;
}

static char *copy_column(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    return text ? text_copy(text, strlen(text)) : NULL;
}

static int read_header(struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = first_row(
        session, &row,
        "SELECT id, name, state, level, stop_reason, origin_ns, duration_ns FROM session", error);

    if (r < 0)
        return r;
    session->id = copy_column(row, 0);
    session->name = copy_column(row, 1);
    session->state = copy_column(row, 2);
    session->level = copy_column(row, 3);
    session->stop_reason = copy_column(row, 4);
    session->origin_ns = sqlite3_column_int64(row, 5);
    session->duration_ns = sqlite3_column_int64(row, 6);
    if (!session->id || !session->state || !session->level || session->origin_ns < 0 ||
        session->duration_ns < 0 || session->duration_ns > INT64_MAX - session->origin_ns)
        return session_damaged(session, "its description is incomplete", error);
    return 0;
}

static int64_t time_within(const struct session *session, sqlite3_stmt *row, int column)
{
    int64_t time_ns = sqlite3_column_int64(row, column);

    return MIN(MAX(time_ns, 0), session->duration_ns);
}

static int read_nodes(struct session *session, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(
        session, &row,
        "SELECT name, start_ns, end_ns, coalesce(min(bound_ns, 1e18), -1) FROM nodes ORDER BY id",
        error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0) {
        AUTO_FREE char *name = copy_column(row, 0);

        if (!name || session->nodes.count == FLEET_NODES_MAX)
            return session_damaged(session, "its list of nodes is wrong", error);
        if (!vector_push(&session->nodes,
                         (struct session_node){ TAKE(name), time_within(session, row, 1),
                                                time_within(session, row, 2),
                                                sqlite3_column_int64(row, 3) }))
            return error_no_memory(error);
    }
    return r;
}

/* Two changes can fall in one tick of the file's clock, so SQLite's count of them is added. */
static char *make_fingerprint(const struct session *session)
{
    AUTO_FREE char *identity = files_identity(&session->file);
    sqlite3_file *file = NULL;
    unsigned char header[HEADER_CHANGE_COUNTER + sizeof(uint32_t)];
    uint32_t changes;

    sqlite3_file_control(session->db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    if (!identity || !file || file->pMethods->xRead(file, header, sizeof(header), 0) != SQLITE_OK ||
        header[HEADER_WRITE_VERSION] != 1)
        return NULL;
    memcpy(&changes, header + HEADER_CHANGE_COUNTER, sizeof(changes));
    return text_format("%s:%x:%jd", identity, changes, (intmax_t)session->origin_ns);
}

int session_open(struct session **ret, const char *path, struct error *error)
{
    AUTO(session) session = calloc(1, sizeof(*session));

    if (!session)
        return error_no_memory(error);
    session->path = strdup(path);
    if (!session->path)
        return error_no_memory(error);
    if (stat(path, &session->file) < 0 || access(path, R_OK) < 0)
        return error_set(error, -errno, errno == ENOENT ? "no_such_session" : "storage",
                         "cannot open %s: %m", path);
    if (!S_ISREG(session->file.st_mode))
        return not_a_session(path, error);

    int r = begin_reading(session, path, 0, error) ?: check_format(session, error);
    if (r == -EIO && reopen_without_writing(session) == 0)
        r = 0;
    if (r >= 0)
        r = check_size(session, error);
    if (r >= 0)
        r = read_header(session, error) ?: read_nodes(session, error);
    if (r < 0)
        return r;
    session->fingerprint = make_fingerprint(session);

    *ret = TAKE(session);
    return 0;
}

static int must_interrupt(void *session)
{
    return session_is_cancelled(session);
}

void session_cancel_on(struct session *session, const atomic_bool *flag)
{
    session->is_cancelled = flag;
    sqlite3_progress_handler(session->db, flag ? STEPS_BETWEEN_CHECKS : 0, must_interrupt, session);
}

/* Reading such a copy makes an empty log. */
bool session_lacks_log(const struct session *session)
{
    const char *log = sqlite3_filename_wal(sqlite3_db_filename(session->db, "main"));
    struct stat status;

    return text_equal(session->state, "recording") &&
           (stat(log, &status) < 0 || status.st_size == 0);
}

static int read_labels(struct session *session, json_t *labels, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, "SELECT key, value FROM labels", error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0) {
        AUTO_FREE char *key = copy_column(row, 0);

        json_object_set_new(labels, key,
                            json_text_or_null((const char *)sqlite3_column_text(row, 1)));
    }
    return r;
}

int session_describe(struct session *session, json_t **ret, struct error *error)
{
    json_auto_t *labels = json_object();
    char started_at[RFC3339_SIZE];
    int r = read_labels(session, labels, error);

    if (r < 0)
        return r;
    *ret = json_pack("{s:s, s:s?, s:s, s:s, s:f, s:O, s:s, s:s?}", "id", session->id, "name",
                     session->name, "state", session->state, "started_at",
                     text_rfc3339(started_at, session->origin_ns), "duration_s",
                     (double)session->duration_ns / NS_PER_S, "labels", labels, "level",
                     session->level, "stop_reason", session->stop_reason);
    return *ret ? 0 : error_no_memory(error);
}
