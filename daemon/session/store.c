#include "session/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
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
#include "session/warnings.h"
#include "session/writer.h"

struct store {
    char *folder;
    int lock_fd;
    pthread_mutex_t recovery; /* two at once would wait for each other */
    pthread_mutex_t deletion; /* so that it overtakes no pin, and no amendment undoes it */
    pthread_mutex_t lock;     /* of all below */
    json_t *held, *amending;  /* sets of ids */
    pthread_cond_t amended;
    int64_t latest_id_ms;
};

static const char *path_of(const struct store *store, const char *id, const char *suffix,
                           char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s", store->folder, id, suffix);
    return path;
}

static bool exists(const struct store *store, const char *id, const char *suffix)
{
    char path[PATH_MAX];

    return access(path_of(store, id, suffix, path), F_OK) == 0;
}

static int64_t cached_bytes(const struct store *store, const char *id)
{
    char path[PATH_MAX];
    struct stat status;
    int64_t bytes = 0;

    for (const char *const *suffix = cache_suffixes; *suffix; suffix++)
        if (stat(path_of(store, id, *suffix, path), &status) == 0)
            bytes += status.st_size;
    return bytes;
}

static void delete_cached(const struct store *store, const char *id)
{
    char path[PATH_MAX];

    for (const char *const *suffix = cache_suffixes; *suffix; suffix++)
        unlink(path_of(store, id, *suffix, path));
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

static bool is_held(struct store *store, const char *id)
{
    pthread_mutex_lock(&store->lock);
    bool is_found = json_object_get(store->held, id);
    pthread_mutex_unlock(&store->lock);
    return is_found;
}

static int no_such_session(const char *name, struct error *error)
{
    return error_set(error, -ENOENT, "no_such_session",
                     "there is no session '%.80s'; 'npuprof sessions' or GET /sessions lists them",
                     name);
}

int store_check_closed(struct store *store, const char *id, struct error *error)
{
    if (!is_held(store, id))
        return 0;
    return error_set(error, -EBUSY, "still_recording",
                     "session %s is open; end it first, with 'npuprof stop' or POST /stop_profile",
                     id);
}

static bool is_named(struct store *store, const char *id, const char *name)
{
    AUTO(session) session = NULL;
    struct error ignored;

    return store_open(store, id, &session, &ignored) >= 0 && session->name &&
           text_equal(session->name, name);
}

/* Refuses a name that several have: a guess could compare, or delete, the wrong one. */
static int resolve_name(struct store *store, const char *name, char id[static SESSION_ID_SIZE],
                        struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };
    const char *found = NULL;
    int r = store_files(store, &all, error);

    if (r < 0)
        return r;
    VECTOR_FOREACH (entry, &all) {
        if (!is_named(store, entry->id, name))
            continue;
        if (found)
            return error_set(
                error, -EBUSY, "ambiguous_name",
                "several sessions are named '%.80s'; give an id. The newest two are %s and %s",
                name, found, entry->id);
        found = entry->id;
    }
    if (!found)
        return no_such_session(name, error);
    memcpy(id, found, SESSION_ID_SIZE);
    return 0;
}

static bool overlaps(struct store *store, const char *earlier_id, const char *later_id)
{
    AUTO(session) earlier = NULL;
    AUTO(session) later = NULL;
    struct error ignored;

    if (is_held(store, earlier_id))
        return true;
    return store_open(store, earlier_id, &earlier, &ignored) >= 0 &&
           store_open(store, later_id, &later, &ignored) >= 0 &&
           (double)later->origin_ns < (double)earlier->origin_ns + (double)earlier->duration_ns;
}

/* A load test often sets off a trigger, and whoever ran it still means the test's own session. */
static const char *choose_latest(struct store *store, const session_files *all)
{
    const struct session_file *newest = all->items;

    VECTOR_FOREACH (entry, all)
        if (session_id_opener(entry->id) != OPENER_TRIGGER)
            return entry == newest || overlaps(store, entry->id, newest->id) ? entry->id
                                                                             : newest->id;
    return newest->id;
}

int store_resolve(struct store *store, const char *name, char id[static SESSION_ID_SIZE],
                  struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };

    if (text_equal(name, "latest")) {
        int r = store_files(store, &all, error);
        if (r < 0)
            return r;
        if (!all.count)
            return error_set(
                error, -ENOENT, "no_such_session",
                "there is no session yet; 'npuprof start' or POST /start_profile makes one");
        name = choose_latest(store, &all);
    }

    size_t size = session_id_span(name);
    if (name[size] || !exists(store, name, ".db"))
        return resolve_name(store, name, id, error);
    memcpy(id, name, size + 1);
    return 0;
}

int store_open(struct store *store, const char *id, struct session **ret, struct error *error)
{
    char path[PATH_MAX];
    int r = session_open(ret, path_of(store, id, ".db", path), error);

    if (r < 0)
        return exists(store, id, ".db") ? r : no_such_session(id, error);
    (*ret)->cache_path = strdup(path_of(store, id, "", path));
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
    return exists(store, id, ".pinned");
}

static int mark_pin(struct store *store, const char *id, bool is_pinned, struct error *error)
{
    char path[PATH_MAX];

    if (!exists(store, id, ".db"))
        return no_such_session(id, error);
    path_of(store, id, ".pinned", path);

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
    if (unlink(path_of(store, id, ".db", path)) < 0)
        return errno == ENOENT ? no_such_session(id, error)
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
        unlink(path_of(store, id, companions[i], path));
    delete_cached(store, id);
    return 0;
}

static int cannot_write(const char *path, int r, struct error *error)
{
    return error_set(error, -EIO, "storage", "cannot write %s: %s", path, strerror(-r));
}

/* It keeps the mode of the `original`, and its age, by which it expires. */
static int replace(struct store *store, const char *id, const char *draft,
                   const struct stat *original, struct error *error)
{
    const struct timespec times[] = { original->st_atim, original->st_mtim };
    char path[PATH_MAX], mark[PATH_MAX];
    int r = chmod(draft, original->st_mode & ACCESSPERMS) < 0 ||
                    utimensat(AT_FDCWD, draft, times, 0) < 0
                ? -errno
                : files_sync(draft);

    path_of(store, id, ".db", path);
    pthread_mutex_lock(&store->deletion);
    unlink(path_of(store, id, ".handed", mark)); /* the engine's copy lacks what is being added */
    if (r >= 0 && (access(path, F_OK) < 0 || rename(draft, path) < 0))
        r = -errno;
    pthread_mutex_unlock(&store->deletion);
    if (r < 0)
        return r == -ENOENT ? no_such_session(id, error) : cannot_write(path, r, error);
    files_sync(store->folder);
    return 0;
}

static int amend_copy(struct store *store, const char *id, store_amender *amend, void *context,
                      struct error *error)
{
    AUTO_CLOSE int fd = store_open_file(store, id, error);
    char draft[PATH_MAX];
    struct stat original;

    if (fd < 0)
        return fd;
    path_of(store, id, ".db" SESSION_DRAFT_SUFFIX, draft);

    int r = fstat(fd, &original) < 0 ? -errno : files_copy(fd, original.st_size, draft, 0600);
    r = r < 0 ? cannot_write(draft, r, error) : amend(context, draft, error);
    r = r ?: replace(store, id, draft, &original, error);
    if (r < 0)
        unlink(draft);
    return r;
}

int store_amend(struct store *store, const char *id, store_amender *amend, void *context,
                struct error *error)
{
    pthread_mutex_lock(&store->lock);
    while (json_object_get(store->amending, id))
        pthread_cond_wait(&store->amended, &store->lock);
    int r = json_object_set_new(store->amending, id, json_true());
    pthread_mutex_unlock(&store->lock);

    r = r < 0 ? error_no_memory(error) : amend_copy(store, id, amend, context, error);

    pthread_mutex_lock(&store->lock);
    json_object_del(store->amending, id);
    pthread_cond_broadcast(&store->amended);
    pthread_mutex_unlock(&store->lock);
    return r;
}

/* If the mark cannot be made, the session is only kept for longer. */
void store_note_handover(struct store *store, const char *id, int fd)
{
    char path[PATH_MAX];
    struct stat ours, theirs;
    AUTO_CLOSE int mark = -1;

    pthread_mutex_lock(&store->deletion);
    if (stat(path_of(store, id, ".db", path), &ours) == 0 && fstat(fd, &theirs) == 0 &&
        ours.st_ino == theirs.st_ino)
        mark = open(path_of(store, id, ".handed", path), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    pthread_mutex_unlock(&store->deletion);
}

int64_t store_free_bytes(const struct store *store)
{
    struct statvfs status;

    return statvfs(store->folder, &status) < 0 ? -1 : (int64_t)(status.f_bavail * status.f_frsize);
}

static void recover(struct store *store, const char *id)
{
    char path[PATH_MAX];
    struct error error;

    if (!writer_is_unfinished(path_of(store, id, ".db", path)))
        return;
    pthread_mutex_lock(&store->recovery);
    int r = writer_recover(path, &error);
    pthread_mutex_unlock(&store->recovery);

    if (r < 0)
        log_warning("%s", error.message);
    else if (r > 0)
        log_warning("session %s was interrupted; it keeps what had been written", id);
}

int store_open_file(struct store *store, const char *id, struct error *error)
{
    char path[PATH_MAX];
    int r = store_check_closed(store, id, error);

    if (r < 0)
        return r;
    recover(store, id);
    if (writer_is_unfinished(path_of(store, id, ".db", path)))
        return error_set(error, -EBUSY, "unfinished",
                         "session %s is not in one file yet, because its disk has failed or a "
                         "program has been reading it since before its end; try again after that",
                         id);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? no_such_session(id, error)
                               : error_set(error, -EIO, "storage", "cannot open %s: %m", path);
    return fd;
}

/* Leaves the files that count against the limits, and says which of them are kept. */
static void select_counted(struct store *store, session_files *files)
{
    size_t counted = 0;

    VECTOR_FOREACH (file, files) {
        enum session_opener opener = session_id_opener(file->id);

        if (file->id_ms < 0 || is_held(store, file->id) || store_is_pinned(store, file->id))
            continue;
        file->is_kept = opener == OPENER_OPERATOR ||
                        (opener == OPENER_ENGINE && !exists(store, file->id, ".handed"));
        files->items[counted++] = *file;
    }
    files->count = counted;
}

/* An answer can be saved after its session has been deleted, and a file can be removed by hand. */
static void delete_orphans(const struct store *store)
{
    DIR *folder = opendir(store->folder);

    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));) {
        char id[SESSION_ID_SIZE] = "";
        size_t size = session_id_span(file->d_name);

        memcpy(id, file->d_name, size);
        if (size && !exists(store, id, ".db"))
            delete_cached(store, id);
    }
    closedir(folder);
}

struct kept_sessions store_tidy(struct store *store, const struct retention *retention)
{
    AUTO_VECTOR session_files all = { 0 };
    struct error error;

    if (store_files(store, &all, &error) < 0)
        log_warning("%s", error.message);
    VECTOR_FOREACH (entry, &all)
        if (!is_held(store, entry->id))
            recover(store, entry->id);
    delete_orphans(store);

    select_counted(store, &all);
    retention_judge(retention, &all, clock_ns(CLOCK_REALTIME));
    VECTOR_FOREACH (entry, &all)
        if (entry->exceeded && store_delete(store, entry->id, &error) == 0)
            log_info("session %s expired under %s", entry->id, entry->exceeded);
    return retention_sum_kept(&all);
}

int store_check_room(struct store *store, const struct retention *retention, const char *id,
                     struct error *error)
{
    AUTO_VECTOR session_files all = { 0 };
    int r = retention_max_kept_bytes(retention) ? store_files(store, &all, error) : 0;

    if (r < 0)
        return r;
    select_counted(store, &all);

    struct kept_sessions kept = retention_sum_kept(&all);
    return retention_room(retention, &kept, session_id_opener(id), error) == ROOM_NONE ? -ENOSPC
                                                                                       : 0;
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
