#include "collect/history/file.h"

#include <fcntl.h>

#include "base/log.h"
#include "base/text.h"
#include "collect/history/salvage.h"

#define UNSAVED_BYTES_MAX (4 << 20)
#define FULLNESS 0.95 /* the rest is room for the minute that is being saved */
#define BUSY_TIMEOUT_MS 1000
#define STATUS_NEWER_FORMAT SQLITE_FORMAT /* which SQLite itself never returns */

struct history_file {
    char *path, *damaged_path;
    int64_t max_bytes;
    int64_t expired_s;                        /* the hour in which ages were last checked */
    sqlite3 *db;                              /* NULL until it is needed */
    char cause[256];                          /* of the last failure */
    struct error write_problem, read_problem; /* with no code while there is none */
};

struct history_file *history_file_new(const char *path, int64_t max_bytes)
{
    AUTO(history_file) file = calloc(1, sizeof(*file));

    if (!file)
        return NULL;
    file->path = strdup(path);
    file->damaged_path = text_format("%s.damaged", path);
    file->max_bytes = max_bytes;
    return file->path && file->damaged_path ? TAKE(file) : NULL;
}

void history_file_free(struct history_file *file)
{
    if (!file)
        return;
    sqlite3_close(file->db);
    free(file->path);
    free(file->damaged_path);
    free(file);
}

static int connect_once(struct history_file *file)
{
    return file->db ? SQLITE_OK
                    : tables_open(&file->db) ?: sqlite3_busy_timeout(file->db, BUSY_TIMEOUT_MS);
}

void history_file_add(struct history_file *file, struct entry_queue *queue)
{
    VECTOR_FOREACH (entry, &queue->all)
        queue->lost += entry->body && (connect_once(file) ?: tables_insert(file->db, entry));
    if (queue->lost)
        log_error("%zu entries of the history were lost, since its disk hung or memory ran out",
                  queue->lost);
    entry_queue_clear(queue);
}

/* SQLite would make it with permissions for all. */
static int create_file(struct history_file *file)
{
    AUTO_CLOSE int fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);

    if (fd >= 0 || errno == EEXIST)
        return SQLITE_OK;
    snprintf(file->cause, sizeof(file->cause), "%m");
    return SQLITE_CANTOPEN;
}

static int attach(struct history_file *file, const char *path)
{
    int64_t application = 0, format = 0, tables = 0;
    sqlite3 *db = file->db;
    int status = tables_execute(db, "ATTACH %Q AS disk", path)
                     ?: tables_integer(db, &application, "PRAGMA disk.application_id")
                            ?: tables_integer(db, &format, "PRAGMA disk.user_version");

    status = status ?: tables_integer(db, &tables, "SELECT count(*) FROM disk.sqlite_master");
    if (status != SQLITE_OK || tables == 0)
        return status ?: tables_create(db, "disk");
    if (application == HISTORY_APPLICATION_ID && format > HISTORY_FORMAT) {
        snprintf(file->cause, sizeof(file->cause), "a later release wrote it, in format %jd",
                 (intmax_t)format);
        return STATUS_NEWER_FORMAT;
    }
    status = tables_execute(db, "SELECT span_s, start_s, instance, body FROM disk.rollups LIMIT 0;"
                                "SELECT kind, unix_ms, instance, body FROM disk.notes LIMIT 0");
    return status == SQLITE_ERROR ? SQLITE_CORRUPT : status;
}

/* Runs `work` in a transaction, with `path` as `disk`. */
static int attempt(struct history_file *file, const char *path, history_reader *work, void *context)
{
    int status = attach(file, path) ?: tables_execute(file->db, "BEGIN");

    status = status ?: work(context, file->db) ?: tables_execute(file->db, "COMMIT");
    if (status != SQLITE_OK && status != STATUS_NEWER_FORMAT)
        snprintf(file->cause, sizeof(file->cause), "%s", sqlite3_errstr(status));
    if (!sqlite3_get_autocommit(file->db))
        tables_execute(file->db, "ROLLBACK");
    tables_execute(file->db, "DETACH disk");
    return status;
}

static int copy_what_is_left(void *context, sqlite3 *db)
{
    return salvage_history(db, ((struct history_file *)context)->damaged_path);
}

static int replace_damaged(struct history_file *file, int64_t now_s)
{
    struct entry_queue queue = { 0 };

    if (rename(file->path, file->damaged_path) < 0)
        return SQLITE_CORRUPT;

    int status = create_file(file) ?: attempt(file, file->path, copy_what_is_left, file);
    if (status != SQLITE_OK) { /* as on a full disk, where the rescue must wait */
        rename(file->damaged_path, file->path);
        return status;
    }
    log_error("%s was damaged; it is now %s, and a new file has what could be read of it",
              file->path, file->damaged_path);
    entry_queue_add_json(
        &queue, ENTRY_EVENT, 1000 * now_s, HISTORY_NODE,
        json_pack("{s:s, s:s}", "kind", "damage", "message",
                  "the history's file was damaged, so some of the time before may be missing"));
    history_file_add(file, &queue);
    return SQLITE_OK;
}

static int use_file(struct history_file *file, int64_t now_s, history_reader *work, void *context)
{
    int status = attempt(file, file->path, work, context);

    if (status != SQLITE_CORRUPT && status != SQLITE_NOTADB)
        return status;
    return replace_damaged(file, now_s) ?: attempt(file, file->path, work, context);
}

struct saving {
    const struct history_file *file;
    int64_t now_s;
};

/* Room is made first, since a file does not shrink. */
static int move_to_disk(void *context, sqlite3 *db)
{
    const struct saving *saving = context;
    const struct history_file *file = saving->file;
    bool checks_ages = round_down(saving->now_s, HOUR_S) != file->expired_s;
    int64_t unsaved_bytes = 0;
    int status = tables_integer(db, &unsaved_bytes, "SELECT sum(length(body)) FROM main.rollups");
    int64_t room_bytes = (int64_t)(FULLNESS * (double)file->max_bytes) - unsaved_bytes;

    return status ?: tables_prune(db, "disk", saving->now_s, room_bytes, checks_ages)
                         ?: tables_move(db);
}

void history_file_save(struct history_file *file, int64_t now_s)
{
    bool had_problem = file->write_problem.code;

    if (!file->db)
        return;
    file->write_problem.code = NULL;
    if ((create_file(file)
             ?: use_file(file, now_s, move_to_disk, &(struct saving){ file, now_s })) ==
        SQLITE_OK) {
        file->expired_s = round_down(now_s, HOUR_S);
        file->read_problem.code = NULL;
        return;
    }
    error_write(&file->write_problem, "history",
                "the history cannot be saved to %s (%s), so it is kept in memory for now; check "
                "that file and its disk",
                file->path, file->cause);
    if (!had_problem)
        log_error("%s", file->write_problem.message);
    tables_prune(file->db, "main", now_s, UNSAVED_BYTES_MAX, true);
}

int history_file_read(struct history_file *file, int64_t now_s, history_reader *read, void *context,
                      struct error *error)
{
    bool is_absent = access(file->path, F_OK) < 0 && errno == ENOENT;

    if (connect_once(file) != SQLITE_OK)
        return error_no_memory(error);
    file->read_problem.code = NULL;
    if (!is_absent && use_file(file, now_s, read, context) == SQLITE_OK)
        return 0;
    if (!is_absent)
        error_write(&file->read_problem, "history",
                    "the history in %s cannot be read (%s); check that file and its disk",
                    file->path, file->cause);
    if (attempt(file, ":memory:", read, context) != SQLITE_OK)
        return error_set(error, -EIO, "history", "the history cannot be read: %s", file->cause);
    return 0;
}

const char *history_file_problem(const struct history_file *file)
{
    if (file->write_problem.code)
        return file->write_problem.message;
    return file->read_problem.code ? file->read_problem.message : NULL;
}
