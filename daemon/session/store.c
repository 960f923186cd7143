#include "session/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "proto/clock.h"
#include "session/cache.h"
#include "session/format.h"
#include "session/rows.h"
#include "session/store_private.h"
#include "session/warnings.h"
#include "session/writer.h"

static int64_t cached_bytes(const struct store *store, const char *id)
{
    char path[PATH_MAX];
    struct stat status;
    int64_t bytes = 0;

    for (const char *const *suffix = cache_suffixes; *suffix; suffix++)
        if (stat(store_path(store, id, *suffix, path), &status) == 0)
            bytes += status.st_size;
    return bytes;
}

void store_delete_cached(const struct store *store, const char *id)
{
    char path[PATH_MAX];

    for (const char *const *suffix = cache_suffixes; *suffix; suffix++)
        unlink(store_path(store, id, *suffix, path));
}

static int newest_first(const void *a, const void *b)
{
    const struct session_file *left = a, *right = b;

    return (right->id_ms > left->id_ms) - (right->id_ms < left->id_ms)
               ?: strcmp(right->id, left->id);
}

int store_files(const struct store *store, session_files *ret, struct error *error)
{
    DIR *folder = opendir(store->folder);
    bool has_memory = true;

    if (!folder)
        return error_set(error, -EIO, "storage", "cannot list %s: %m; check the state folder",
                         store->folder);
    for (struct dirent *file; has_memory && (file = readdir(folder));) {
        size_t size = session_id_span(file->d_name);
        struct session_file entry = { 0 };
        struct stat status;

        if (size == 0 || !text_equal(file->d_name + size, ".db") ||
            fstatat(dirfd(folder), file->d_name, &status, 0) < 0)
            continue;
        memcpy(entry.id, file->d_name, size);
        entry.id_ms = session_id_unix_ms(entry.id);
        entry.size = status.st_size + cached_bytes(store, entry.id);
        entry.modified_ns = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;
        has_memory = vector_push(ret, entry);
    }
    closedir(folder);
    if (ret->count)
        qsort(ret->items, ret->count, sizeof(struct session_file), newest_first);
    return has_memory ? 0 : error_no_memory(error);
}

/* An id's time never repeats or goes back, whatever the clock does. */
char *store_hold(struct store *store, enum session_opener opener, char id[static SESSION_ID_SIZE])
{
    int64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;

    pthread_mutex_lock(&store->lock);
    store->latest_id_ms = MAX(now_ms, store->latest_id_ms + 1);
    session_id_make(id, store->latest_id_ms, opener);

    char *path = text_format("%s/%s.db", store->folder, id);
    if (path && json_object_set_new(store->held, id, json_true()) < 0)
        free(TAKE(path));
    pthread_mutex_unlock(&store->lock);
    return path;
}

void store_release(struct store *store, const char *id)
{
    pthread_mutex_lock(&store->lock);
    json_object_del(store->held, id);
    pthread_mutex_unlock(&store->lock);
}

bool store_is_held(struct store *store, const char *id)
{
    pthread_mutex_lock(&store->lock);
    bool is_found = json_object_get(store->held, id);
    pthread_mutex_unlock(&store->lock);
    return is_found;
}

int store_check_closed(struct store *store, const char *id, struct error *error)
{
    if (!store_is_held(store, id))
        return 0;
    return error_set(error, -EBUSY, "still_recording",
                     "session %s is open; end it first, with 'npuprof stop' or POST /stop_profile",
                     id);
}

int store_open(struct store *store, const char *id, struct session **ret, struct error *error)
{
    char path[PATH_MAX];
    int r = session_open(ret, store_path(store, id, ".db", path), error);

    if (r < 0)
        return store_has(store, id, ".db") ? r : store_no_such_session(id, error);
    (*ret)->cache_path = strdup(store_path(store, id, "", path));
    return 0;
}

int store_describe(struct store *store, const char *id, json_t **ret, struct error *error)
{
    static const char ending_sql[] =
        "SELECT code, message FROM (" RECORDED_WARNINGS ") WHERE code = 'ended_early'";
    AUTO(session) session = NULL;
    json_auto_t *ending = NULL;
    int r = store_open(store, id, &session, error);

    r = r ?: rows_pairs(session, ending_sql, 0, &ending, error);
    r = r ?: session_describe(session, ret, error);
    if (r != 0)
        return r;
    json_object_set_new(*ret, "id", json_string(id)); /* the file may have been renamed */
    json_object_set(*ret, "ended_early", json_at(ending, "ended_early") ?: json_null());
    json_object_set_new(*ret, "size_bytes", json_integer(session->file.st_size));
    json_object_set_new(*ret, "pinned", json_boolean(store_is_pinned(store, id)));
    return 0;
}

bool store_is_pinned(const struct store *store, const char *id)
{
    return store_has(store, id, ".pinned");
}

static int mark_pin(struct store *store, const char *id, bool is_pinned, struct error *error)
{
    char path[PATH_MAX];

    if (!store_has(store, id, ".db"))
        return store_no_such_session(id, error);
    store_path(store, id, ".pinned", path);

    AUTO_CLOSE int fd = is_pinned ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644) : -1;
    if (is_pinned ? fd < 0 : unlink(path) < 0 && errno != ENOENT)
        return error_set(error, -EIO, "storage", "cannot change %s: %m", path);
    return 0;
}

int store_pin(struct store *store, const char *id, bool is_pinned, struct error *error)
{
    pthread_mutex_lock(&store->deletion);
    int r = mark_pin(store, id, is_pinned, error);
    pthread_mutex_unlock(&store->deletion);
    files_sync(store->folder);
    return r;
}

static int delete_unless_pinned(struct store *store, const char *id, struct error *error)
{
    char path[PATH_MAX];

    if (store_is_pinned(store, id))
        return error_set(error, -EBUSY, "pinned", "session %s is pinned; unpin it first", id);
    if (unlink(store_path(store, id, ".db", path)) < 0)
        return errno == ENOENT ? store_no_such_session(id, error)
                               : error_set(error, -EIO, "storage", "cannot delete %s: %m", path);
    return 0;
}

int store_delete(struct store *store, const char *id, struct error *error)
{
    static const char *const companions[] = { ".db-wal", ".db-shm", ".db-journal", ".handed" };
    char path[PATH_MAX];
    int r = store_check_closed(store, id, error);

    if (r < 0)
        return r;
    pthread_mutex_lock(&store->deletion);
    r = delete_unless_pinned(store, id, error);
    pthread_mutex_unlock(&store->deletion);
    if (r < 0)
        return r;
    for (size_t i = 0; i < LENGTH(companions); i++)
        unlink(store_path(store, id, companions[i], path));
    store_delete_cached(store, id);
    return 0;
}

/* If the mark cannot be made, the session is only kept for longer. */
void store_note_handover(struct store *store, const char *id, int fd)
{
    char path[PATH_MAX];
    struct stat ours, theirs;
    AUTO_CLOSE int mark = -1;

    pthread_mutex_lock(&store->deletion);
    if (stat(store_path(store, id, ".db", path), &ours) == 0 && fstat(fd, &theirs) == 0 &&
        ours.st_ino == theirs.st_ino)
        mark = open(store_path(store, id, ".handed", path), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    pthread_mutex_unlock(&store->deletion);
}

int64_t store_free_bytes(const struct store *store)
{
    struct statvfs status;

    return statvfs(store->folder, &status) < 0 ? -1 : (int64_t)(status.f_bavail * status.f_frsize);
}

int store_open_file(struct store *store, const char *id, struct error *error)
{
    char path[PATH_MAX];
    int r = store_check_closed(store, id, error);

    if (r < 0)
        return r;
    store_recover(store, id);
    if (writer_is_unfinished(store_path(store, id, ".db", path)))
        return error_set(error, -EBUSY, "unfinished",
                         "session %s is not in one file yet, because its disk has failed or a "
                         "program has been reading it since before its end; try again after that",
                         id);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? store_no_such_session(id, error)
                               : error_set(error, -EIO, "storage", "cannot open %s: %m", path);
    return fd;
}

/* Else a clock that was set back would make the newest sessions the first to expire. */
static void resume_ids(struct store *store)
{
    AUTO_VECTOR session_files all = { 0 };
    struct error error;

    if (store_files(store, &all, &error) == 0 && all.count)
        store->latest_id_ms = all.items[0].id_ms;
}

static void delete_drafts(const struct store *store)
{
    DIR *folder = opendir(store->folder);

    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));)
        if (strstr(file->d_name, ".db" SESSION_DRAFT_SUFFIX))
            unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
}

static bool is_open_to_all(const char *folder)
{
    struct stat status;

    return stat(folder, &status) == 0 && (status.st_mode & S_IXOTH);
}

/* The unit makes a state folder that others cannot enter, but a container's volume is open. */
static void shut_others_out(const struct store *store, const char *state_dir)
{
    if (is_open_to_all(state_dir) && is_open_to_all(store->folder) &&
        chmod(store->folder, 0700) < 0)
        log_warning("every user can read the sessions in %s, whose mode cannot be changed: %m",
                    store->folder);
}

static int claim_folder(struct store *store, const char *state_dir, struct error *error)
{
    AUTO_FREE char *lock_path = text_format("%s/lock", state_dir);
    int r = lock_path ? files_make_folders(store->folder, 0755) : -ENOMEM;

    if (r >= 0 && access(store->folder, W_OK | X_OK) < 0)
        r = -errno;
    if (r >= 0)
        r = store->lock_fd = files_lock(lock_path);
    if (r == -EWOULDBLOCK)
        return error_set(
            error, -EBUSY, "state_dir_in_use",
            "another npuprofd is using the state folder %s; stop it, or give another --state-dir",
            state_dir);
    if (r < 0)
        return error_set(error, r, "storage",
                         "cannot write to the state folder %s: %s; give a writable --state-dir",
                         state_dir, strerror(-r));
    return 0;
}

int store_new(struct store **ret, const char *state_dir, struct error *error)
{
    AUTO(store) store = malloc(sizeof(*store));

    if (!store)
        return error_no_memory(error);
    *store = (struct store){
        .folder = text_format("%s/sessions", state_dir),
        .lock_fd = -1,
        .recovery = PTHREAD_MUTEX_INITIALIZER,
        .deletion = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .held = json_object(),
        .amending = json_object(),
        .amended = PTHREAD_COND_INITIALIZER,
    };
    if (!store->folder || !store->held || !store->amending)
        return error_no_memory(error);

    int r = claim_folder(store, state_dir, error);
    if (r < 0)
        return r;
    shut_others_out(store, state_dir);
    delete_drafts(store);
    resume_ids(store);
    store_tidy(store, &(struct retention){ 0 });

    *ret = TAKE(store);
    return 0;
}

void store_free(struct store *store)
{
    if (!store)
        return;
    closep(&store->lock_fd);
    json_decref(store->held);
    json_decref(store->amending);
    free(store->folder);
    free(store);
}

const char *store_folder(const struct store *store)
{
    return store->folder;
}
