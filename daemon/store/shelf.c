#include "store/shelf.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "base/vector.h"
#include "proto/clock.h"
#include "store/format.h"
#include "store/writer.h"

#define ID_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"

struct shelf {
    char *folder;
    int lock_fd;
    pthread_mutex_t lock; /* of the two below */
    json_t *held;         /* a set of ids */
    int64_t latest_id_ms;
};

struct entry {
    char id[SESSION_ID_SIZE];
    int64_t size, modified_ns;
};

typedef VECTOR(struct entry) entries;

static const char *path_of(const struct shelf *shelf, const char *id, const char *suffix,
                           char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s", shelf->folder, id, suffix);
    return path;
}

static bool exists(const struct shelf *shelf, const char *id, const char *suffix)
{
    char path[PATH_MAX];

    return access(path_of(shelf, id, suffix, path), F_OK) == 0;
}

/* Ids start with their time, so they sort by it. Files brought in under other names come last. */
static int newest_first(const void *a, const void *b)
{
    const char *left = ((const struct entry *)a)->id, *right = ((const struct entry *)b)->id;

    return (right[0] <= '9') - (left[0] <= '9') ?: strcmp(right, left);
}

static int scan(const struct shelf *shelf, entries *ret, struct error *error)
{
    DIR *folder = opendir(shelf->folder);
    bool has_memory = true;

    if (!folder)
        return error_set(error, -EIO, "storage", "cannot list %s: %m", shelf->folder);
    for (struct dirent *file; has_memory && (file = readdir(folder));) {
        size_t size = strspn(file->d_name, ID_CHARACTERS);
        struct entry entry = { 0 };
        struct stat status;

        if (size == 0 || size >= SESSION_ID_SIZE || !text_equal(file->d_name + size, ".db") ||
            fstatat(dirfd(folder), file->d_name, &status, 0) < 0)
            continue;
        memcpy(entry.id, file->d_name, size);
        entry.size = status.st_size;
        entry.modified_ns = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;
        has_memory = vector_push(ret, entry);
    }
    closedir(folder);
    if (ret->count)
        qsort(ret->items, ret->count, sizeof(struct entry), newest_first);
    return has_memory ? 0 : error_no_memory(error);
}

/* The random end keeps nodes apart. The time never repeats or goes back, whatever the clock does.
 */
char *shelf_hold(struct shelf *shelf, char id[static SESSION_ID_SIZE])
{
    uint16_t salt = 0;
    struct tm utc;

    (void)!getrandom(&salt, sizeof(salt), GRND_NONBLOCK);
    pthread_mutex_lock(&shelf->lock);
    int64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
    shelf->latest_id_ms = MAX(now_ms, shelf->latest_id_ms + 1);

    time_t seconds = shelf->latest_id_ms / 1000;
    size_t size = strftime(id, SESSION_ID_SIZE, "%Y%m%d-%H%M%S", gmtime_r(&seconds, &utc));
    snprintf(id + size, SESSION_ID_SIZE - size, "-%03d%04x", (int)(shelf->latest_id_ms % 1000),
             salt);

    char *path = text_format("%s/%s.db", shelf->folder, id);
    if (path && json_object_set_new(shelf->held, id, json_true()) < 0)
        free(TAKE(path));
    pthread_mutex_unlock(&shelf->lock);
    return path;
}

void shelf_release(struct shelf *shelf, const char *id)
{
    pthread_mutex_lock(&shelf->lock);
    json_object_del(shelf->held, id);
    pthread_mutex_unlock(&shelf->lock);
}

bool shelf_is_held(struct shelf *shelf, const char *id)
{
    pthread_mutex_lock(&shelf->lock);
    bool is_held = json_object_get(shelf->held, id);
    pthread_mutex_unlock(&shelf->lock);
    return is_held;
}

static int no_such_session(const char *name, struct error *error)
{
    return error_set(error, -ENOENT, "no_such_session",
                     "there is no session '%.80s'; GET /sessions lists them", name);
}

int shelf_resolve(struct shelf *shelf, const char *name, char id[static SESSION_ID_SIZE],
                  struct error *error)
{
    AUTO_VECTOR entries all = { 0 };

    if (text_equal(name, "latest")) {
        int r = scan(shelf, &all, error);
        if (r < 0)
            return r;
        if (!all.count)
            return error_set(error, -ENOENT, "no_such_session",
                             "there is no session yet; POST /start_profile makes one");
        name = all.items[0].id;
    }

    size_t size = strspn(name, ID_CHARACTERS);
    if (name[size] || size >= SESSION_ID_SIZE || !exists(shelf, name, ".db"))
        return no_such_session(name, error);
    memcpy(id, name, size + 1);
    return 0;
}

int shelf_open(struct shelf *shelf, const char *id, struct session **ret, struct error *error)
{
    char path[PATH_MAX];
    int r = session_open(ret, path_of(shelf, id, ".db", path), error);

    return r < 0 && !exists(shelf, id, ".db") ? no_such_session(id, error) : r;
}

int shelf_describe(struct shelf *shelf, const char *id, json_t **ret, struct error *error)
{
    AUTO(session) session = NULL;
    struct stat status;
    int r = shelf_open(shelf, id, &session, error);

    if (r < 0)
        return r;
    r = session_describe(session, ret, error);
    if (r < 0)
        return r;
    json_object_set_new(*ret, "id", json_string(id)); /* the file may have been renamed */
    json_object_set_new(*ret, "size_bytes",
                        stat(session->path, &status) == 0 ? json_integer(status.st_size)
                                                          : json_null());
    json_object_set_new(*ret, "pinned", json_boolean(exists(shelf, id, ".pinned")));
    return 0;
}

int shelf_list(struct shelf *shelf, json_t **ret, struct error *error)
{
    AUTO_VECTOR entries all = { 0 };
    int r = scan(shelf, &all, error);

    if (r < 0)
        return r;
    *ret = json_array();
    VECTOR_FOREACH (entry, &all) {
        struct error problem;
        json_t *item = NULL;

        r = shelf_describe(shelf, entry->id, &item, &problem);
        if (r < 0 && r != -ENOENT)
            item = json_pack("{s:s, s:s}", "id", entry->id, "error", problem.message);
        json_array_append_new(*ret, item);
    }
    return 0;
}

int shelf_pin(struct shelf *shelf, const char *id, bool is_pinned, struct error *error)
{
    char path[PATH_MAX];

    path_of(shelf, id, ".pinned", path);

    AUTO_CLOSE int fd = is_pinned ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644) : -1;
    if (is_pinned ? fd < 0 : unlink(path) < 0 && errno != ENOENT)
        return error_set(error, -EIO, "storage", "cannot change %s: %m", path);
    return 0;
}

int shelf_delete(struct shelf *shelf, const char *id, struct error *error)
{
    static const char *const companions[] = { ".db-wal", ".db-shm", ".db-journal" };
    char path[PATH_MAX];

    if (shelf_is_held(shelf, id))
        return error_set(error, -EBUSY, "still_recording",
                         "session %s is open; POST /stop_profile first", id);
    if (exists(shelf, id, ".pinned"))
        return error_set(error, -EBUSY, "pinned", "session %s is pinned; unpin it first", id);
    if (unlink(path_of(shelf, id, ".db", path)) < 0)
        return errno == ENOENT ? no_such_session(id, error)
                               : error_set(error, -EIO, "storage", "cannot delete %s: %m", path);
    for (size_t i = 0; i < LENGTH(companions); i++)
        unlink(path_of(shelf, id, companions[i], path));
    return 0;
}

int64_t shelf_free_bytes(const struct shelf *shelf)
{
    struct statvfs status;

    return statvfs(shelf->folder, &status) < 0 ? -1 : (int64_t)(status.f_bavail * status.f_frsize);
}

static void recover(struct shelf *shelf, const char *id)
{
    char path[PATH_MAX];
    struct error error;
    int r = writer_recover(path_of(shelf, id, ".db", path), &error);

    if (r < 0)
        log_warning("%s", error.message);
    else if (r > 0)
        log_warning("session %s was interrupted; it keeps what had been written", id);
}

static const char *exceeded_limit(const struct retention *retention, int64_t bytes, int64_t count,
                                  int64_t age_ns)
{
    if (retention->max_age_ns && age_ns > retention->max_age_ns)
        return "keep_for";
    if (retention->max_sessions && count > retention->max_sessions)
        return "keep_sessions";
    /* The newest stays however large it is: its owner has yet to read it. */
    return retention->max_total_bytes && bytes > retention->max_total_bytes && count > 1
               ? "keep_size"
               : NULL;
}

void shelf_tidy(struct shelf *shelf, const struct retention *retention)
{
    AUTO_VECTOR entries all = { 0 };
    int64_t bytes = 0, count = 0, now_ns = clock_ns(CLOCK_REALTIME);
    struct error error;

    if (scan(shelf, &all, &error) < 0)
        log_warning("%s", error.message);
    VECTOR_FOREACH (entry, &all) {
        if (shelf_is_held(shelf, entry->id))
            continue;
        recover(shelf, entry->id);
        if (exists(shelf, entry->id, ".pinned"))
            continue;

        const char *limit =
            exceeded_limit(retention, bytes += entry->size, ++count, now_ns - entry->modified_ns);
        if (limit && shelf_delete(shelf, entry->id, &error) == 0)
            log_info("session %s expired under %s", entry->id, limit);
    }
}

static void delete_drafts(const struct shelf *shelf)
{
    DIR *folder = opendir(shelf->folder);

    if (!folder)
        return;
    for (struct dirent *file; (file = readdir(folder));)
        if (strstr(file->d_name, ".db" SESSION_DRAFT_SUFFIX))
            unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
}

static int claim_folder(struct shelf *shelf, const char *state_dir, struct error *error)
{
    AUTO_FREE char *lock_path = text_format("%s/lock", state_dir);
    int r = lock_path ? files_make_folders(shelf->folder, 0755) : -ENOMEM;

    if (r >= 0 && access(shelf->folder, W_OK | X_OK) < 0)
        r = -errno;
    if (r >= 0)
        r = shelf->lock_fd = files_lock(lock_path);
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

int shelf_new(struct shelf **ret, const char *state_dir, struct error *error)
{
    AUTO(shelf) shelf = malloc(sizeof(*shelf));

    if (!shelf)
        return error_no_memory(error);
    *shelf = (struct shelf){
        .folder = text_format("%s/sessions", state_dir),
        .lock_fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .held = json_object(),
    };
    if (!shelf->folder || !shelf->held)
        return error_no_memory(error);

    int r = claim_folder(shelf, state_dir, error);
    if (r < 0)
        return r;
    delete_drafts(shelf);
    shelf_tidy(shelf, &(struct retention){ 0 });

    *ret = TAKE(shelf);
    return 0;
}

void shelf_free(struct shelf *shelf)
{
    if (!shelf)
        return;
    closep(&shelf->lock_fd);
    json_decref(shelf->held);
    free(shelf->folder);
    free(shelf);
}

const char *shelf_folder(const struct shelf *shelf)
{
    return shelf->folder;
}
