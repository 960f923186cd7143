#include "session/writer.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>

#include "base/files.h"
#include "base/text.h"
#include "base/vector.h"
#include "proto/clock.h"
#include "session/blank.h"
#include "session/format.h"
#include "session/session.h"

#define WARNINGS_PER_CODE 64
#define BALLAST_SIZE (8 << 20)
#define READER_PATIENCE_MS 500

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct writer {
    sqlite3 *db;
    char *path;
    int failure; /* 0 or a negative errno */
    struct error error;
    int ballast; /* disk space held back, so that a full disk can still be told about */
    int64_t size;
    VECTOR(struct prepared) prepared;
    struct bulk bulks[BULK_TABLE_COUNT];
    struct span_pack spans;
};

static int fail(struct writer *writer, int r, const char *cause)
{
    if (writer->failure)
        return writer->failure;
    writer->failure =
        error_set(&writer->error, r, r == -ENOSPC ? "disk_full" : "storage",
                  "cannot write %s: %s; %s", writer->path, cause,
                  r == -ENOSPC ? "free some space" : "check the state folder and its disk");
    return writer->failure;
}

static void fail_by_errno(struct writer *writer, int cause)
{
    fail(writer, cause == ENOSPC || cause == EDQUOT ? -ENOSPC : -EIO, strerror(cause));
}

/* SQLite forgets the cause of a commit that failed, but its log file does not. */
static int system_errno(sqlite3 *db)
{
    sqlite3_file *log = NULL;
    int cause = 0;

    if (db && sqlite3_file_control(db, "main", SQLITE_FCNTL_JOURNAL_POINTER, &log) == SQLITE_OK &&
        log && log->pMethods && log->pMethods->xFileControl)
        log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &cause);
    return cause ?: sqlite3_system_errno(db);
}

static void check(struct writer *writer, int status)
{
    if (status == SQLITE_OK || status == SQLITE_DONE || status == SQLITE_ROW)
        return;

    bool is_from_system = status == SQLITE_IOERR || status == SQLITE_CANTOPEN;
    int cause = status == SQLITE_FULL ? ENOSPC : is_from_system ? system_errno(writer->db) : 0;
    if (cause)
        fail_by_errno(writer, cause);
    else
        fail(writer, -EIO, sqlite3_errmsg(writer->db));
}

sqlite3 *writer_database(const struct writer *writer)
{
    return writer->db;
}

void writer_note_status(struct writer *writer, int status)
{
    check(writer, status);
}

int writer_check(const struct writer *writer, struct error *error)
{
    if (writer->failure)
        *error = writer->error;
    return writer->failure;
}

void writer_fail_for_memory(struct writer *writer)
{
    fail(writer, -ENOMEM, "out of memory");
}

static void execute(struct writer *writer, const char *sql)
{
    if (!writer->failure)
        check(writer, sqlite3_exec(writer->db, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(struct writer *writer, const char *sql)
{
    sqlite3_stmt *statement = NULL;

    if (!sql)
        writer_fail_for_memory(writer);
    if (!writer->failure)
        check(writer, sqlite3_prepare_v2(writer->db, sql, -1, &statement, NULL));
    return statement;
}

static sqlite3_stmt *find_or_prepare(struct writer *writer, const char *sql)
{
    VECTOR_FOREACH (prepared, &writer->prepared)
        if (prepared->sql == sql)
            return prepared->statement;

    sqlite3_stmt *statement = prepare(writer, vector_reserve(&writer->prepared, 1) ? sql : NULL);
    if (statement)
        writer->prepared.items[writer->prepared.count++] = (struct prepared){ sql, statement };
    return statement;
}

void writer_run(struct writer *writer, const char *sql, const struct value *values, size_t count)
{
    sqlite3_stmt *statement = find_or_prepare(writer, sql);

    if (!writer->failure)
        check(writer, values_run(statement, values, count));
}

sqlite3_stmt *writer_query(struct writer *writer, const char *sql, const struct value *values,
                           size_t count)
{
    sqlite3_stmt *query = find_or_prepare(writer, sql);

    sqlite3_reset(query);
    for (size_t i = 0; query && i < count; i++)
        value_bind(query, (int)i + 1, &values[i]);
    return query;
}

bool writer_next(struct writer *writer, sqlite3_stmt *query)
{
    int status = writer->failure ? SQLITE_DONE : sqlite3_step(query);

    check(writer, status);
    return status == SQLITE_ROW;
}

static void flush_bulk(struct writer *writer, struct bulk *bulk)
{
    if (!writer->failure)
        check(writer, bulk_insert(bulk, writer->db));
    bulk_empty(bulk);
}

struct value *writer_append(struct writer *writer, enum bulk_table table)
{
    struct bulk *bulk = &writer->bulks[table];

    if (bulk_is_full(bulk))
        flush_bulk(writer, bulk);
    return bulk_append(bulk);
}

static void flush_spans(struct writer *writer)
{
    if (!writer->failure)
        check(writer, span_pack_insert(&writer->spans, writer->db));
    span_pack_empty(&writer->spans);
}

void writer_add_span(struct writer *writer, const struct span *span)
{
    if (span_pack_is_full(&writer->spans))
        flush_spans(writer);
    if (!span_pack_add(&writer->spans, span))
        writer_fail_for_memory(writer);
}

void writer_flush(struct writer *writer)
{
    flush_spans(writer);
    for (enum bulk_table table = 0; table < BULK_TABLE_COUNT; table++)
        flush_bulk(writer, &writer->bulks[table]);
}

void writer_execute(struct writer *writer, const char *sql)
{
    VECTOR_FOREACH (prepared, &writer->prepared)
        sqlite3_reset(prepared->statement); /* a query that is half read would lock its tables */
    writer_flush(writer);
    execute(writer, sql);
}

void writer_warn(struct writer *writer, const char *code, const char *format, ...)
{
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);

    writer_put(
        writer,
        "INSERT OR IGNORE INTO warnings SELECT ?1, iif(count(*) < ?3 OR max(message = ?2), ?2, "
        "'there were more warnings of the kind ' || ?1 || ' than are listed') "
        "FROM warnings WHERE code = ?1",
        TEXT(code), TEXT(message), INTEGER(WARNINGS_PER_CODE));
}

static void commit(struct writer *writer)
{
    writer_flush(writer);

    sqlite3_stmt *size = find_or_prepare(
        writer, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    if (size && sqlite3_step(size) == SQLITE_ROW)
        writer->size = sqlite3_column_int64(size, 0);
    sqlite3_reset(size);
    execute(writer, "COMMIT");
}

int writer_commit(struct writer *writer, struct error *error)
{
    commit(writer);
    execute(writer, "PRAGMA synchronous = NORMAL; BEGIN"); /* the first commit is the start's */
    return writer_check(writer, error);
}

int64_t writer_size(const struct writer *writer)
{
    return writer->size;
}

void writer_retreat(struct writer *writer)
{
    for (enum bulk_table table = 0; table < BULK_TABLE_COUNT; table++)
        bulk_empty(&writer->bulks[table]);
    span_pack_empty(&writer->spans);
    closep(&writer->ballast);
    sqlite3_exec(writer->db, "ROLLBACK", NULL, NULL, NULL); /* fails if SQLite already has */
    writer->failure = 0;
    execute(writer, "BEGIN");
}

/* Only the file's sole user can do this. If a reader stays, writer_recover() does it later. */
static void leave_wal_mode(struct writer *writer)
{
    sqlite3_busy_timeout(writer->db, 0);
    for (int waited_ms = 0; waited_ms < READER_PATIENCE_MS; waited_ms++) {
        int status = sqlite3_exec(writer->db, "PRAGMA journal_mode = DELETE", NULL, NULL, NULL);

        if (status != SQLITE_BUSY) {
            check(writer, status);
            return;
        }
        usleep(1000);
    }
    execute(writer, "PRAGMA wal_checkpoint");
}

int writer_finish(struct writer *writer, struct error *error)
{
    AUTO_FREE char *copy = strdup(writer->path);

    closep(&writer->ballast);
    commit(writer);
    execute(writer, "PRAGMA synchronous = NORMAL");
    if (!writer->failure)
        leave_wal_mode(writer); /* by way of a checkpoint, which syncs the file */
    if (!writer->failure && copy)
        files_sync(dirname(copy));
    return writer_check(writer, error);
}

static void close_file(struct writer *writer)
{
    VECTOR_FOREACH (prepared, &writer->prepared)
        sqlite3_finalize(prepared->statement);
    vector_clear(&writer->prepared);
    for (enum bulk_table table = 0; table < BULK_TABLE_COUNT; table++)
        bulk_clear(&writer->bulks[table]);
    span_pack_clear(&writer->spans);
    sqlite3_close(TAKE(writer->db));
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    close_file(writer);
    closep(&writer->ballast);
    free(writer->path);
    free(writer);
}

static struct writer *allocate(const char *path)
{
    AUTO(writer) writer = calloc(1, sizeof(*writer));

    if (!writer)
        return NULL;
    writer->ballast = -1;
    for (enum bulk_table table = 0; table < BULK_TABLE_COUNT; table++)
        writer->bulks[table].table = table;
    writer->path = strdup(path);
    return writer->path ? TAKE(writer) : NULL;
}

static void open_file(struct writer *writer, const char *path)
{
    if (writer->failure)
        return;

    int status =
        sqlite3_open_v2(path, &writer->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    check(writer, status);
    if (writer->db)
        sqlite3_busy_timeout(writer->db, READER_PATIENCE_MS);
}

static void write_blank(struct writer *writer, const char *path)
{
    struct blank blank = blank_get();
    int r = blank.data ? files_write(path, blank.data, blank.size, 0644) : -ENOMEM;

    if (r < 0)
        fail_by_errno(writer, -r);
}

/* Nothing is synced yet: an empty session is not worth making the start wait for the disk. */
static void write_empty_session(struct writer *writer, const char *path, const char *id)
{
    if (!writer->failure)
        write_blank(writer, path);
    open_file(writer, path);
    execute(writer, "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; BEGIN");
    writer_put(writer,
               "INSERT INTO session (id, state, level, origin_ns, duration_ns) VALUES (?, "
               "'recording', 'service', ?, 0)",
               TEXT(id), INTEGER(clock_ns(CLOCK_REALTIME)));
    execute(writer, "COMMIT; PRAGMA journal_mode = WAL");
    close_file(writer);
}

static void take_ballast(struct writer *writer, const char *path)
{
    writer->ballast = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (writer->ballast < 0 || unlink(path) < 0 ||
        (fallocate(writer->ballast, 0, 0, BALLAST_SIZE) < 0 && errno == ENOSPC))
        fail_by_errno(writer, errno);
}

int writer_new(struct writer **ret, const char *path, const char *id, struct error *error)
{
    AUTO(writer) writer = allocate(path);
    AUTO_FREE char *draft = text_format("%s" SESSION_DRAFT_SUFFIX, path);

    if (!writer || !draft)
        return error_no_memory(error);
    take_ballast(writer, draft);
    write_empty_session(writer, draft, id);
    if (!writer->failure && rename(draft, path) < 0)
        fail(writer, -EIO, strerror(errno));
    unlink(draft);

    open_file(writer, path);
    execute(writer, "PRAGMA synchronous = OFF; BEGIN");
    if (writer->failure)
        return writer_check(writer, error);

    *ret = TAKE(writer);
    return 0;
}

int writer_amend(struct writer **ret, const char *path, struct error *error)
{
    AUTO(writer) writer = allocate(path);

    if (!writer)
        return error_no_memory(error);
    open_file(writer, path);
    execute(writer, "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; BEGIN");
    if (writer->failure)
        return writer_check(writer, error);

    *ret = TAKE(writer);
    return 0;
}

static uint32_t header_field(const char *header, size_t offset)
{
    uint32_t field;

    memcpy(&field, header + offset, sizeof(field));
    return be32toh(field);
}

/* By its header, so that SQLite never writes to a file that is foreign or of a newer format. */
bool writer_is_unfinished(const char *path)
{
    enum {
        WRITE_VERSION = 18,
        WAL = 2,
        USER_VERSION = 60,
        APPLICATION_ID = 68
    };
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    AUTO_FREE char *journal = text_format("%s-journal", path); /* killed while leaving WAL mode */
    char header[100];

    return fd >= 0 && read(fd, header, sizeof(header)) == sizeof(header) &&
           header_field(header, APPLICATION_ID) == SESSION_APPLICATION_ID &&
           header_field(header, USER_VERSION) <= SESSION_FORMAT_VERSION &&
           (header[WRITE_VERSION] == WAL || (journal && access(journal, F_OK) == 0));
}

int writer_recover(const char *path, struct error *error)
{
    AUTO(writer) writer = allocate(path);
    if (!writer)
        return error_no_memory(error);
    open_file(writer, path);
    if (!writer->failure)
        session_distrust(writer->db);
    execute(writer, "BEGIN; UPDATE session SET state = 'interrupted', stop_reason = 'interrupted' "
                    "WHERE state = 'recording'");

    bool was_open = !writer->failure && sqlite3_changes(writer->db) > 0;
    return writer_finish(writer, error) ?: was_open;
}
