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
#define ID_TIME_FORMAT "%Y%m%d-%H%M%S"
static const char *const opener_suffixes[] = { "", "-engine", "-trigger" };

struct shelf {
    char *folder;
    int lock_fd;
    pthread_mutex_t recovery; /* two at once would wait for each other */
    pthread_mutex_t deletion; /* so that a replacement brings no deleted session back */
    pthread_mutex_t lock;     /* of the two below */
    json_t *held;             /* a set of ids */
    int64_t latest_id_ms;
};

struct entry {
    char id[SESSION_ID_SIZE];
    int64_t id_ms; /* -1 if it was brought in under a name of its own */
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

static int64_t time_of_id(const char *id)
{
    struct tm utc = { 0 };
    const char *rest = strptime(id, ID_TIME_FORMAT "-", &utc);

    if (!rest || strspn(rest, "0123456789") < 3)
        return -1;
    return timegm(&utc) * 1000 + strtol((char[]){ rest[0], rest[1], rest[2], '\0' }, NULL, 10);
}

static int newest_first(const void *a, const void *b)
{
    const struct entry *left = a, *right = b;

    return (right->id_ms > left->id_ms) - (right->id_ms < left->id_ms)
               ?: strcmp(right->id, left->id);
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
        entry.id_ms = time_of_id(entry.id);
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
char *shelf_hold(struct shelf *shelf, enum session_opener opener, char id[static SESSION_ID_SIZE])
{
    uint16_t salt = 0;
    struct tm utc;

    (void)!getrandom(&salt, sizeof(salt), GRND_NONBLOCK);
    pthread_mutex_lock(&shelf->lock);
    int64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
    shelf->latest_id_ms = MAX(now_ms, shelf->latest_id_ms + 1);

    time_t seconds = shelf->latest_id_ms / 1000;
    size_t size = strftime(id, SESSION_ID_SIZE, ID_TIME_FORMAT, gmtime_r(&seconds, &utc));
    snprintf(id + size, SESSION_ID_SIZE - size, "-%03d%04x%s", (int)(shelf->latest_id_ms % 1000),
             salt, opener_suffixes[opener]);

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

static int still_recording(const char *id, struct error *error)
{
    return error_set(error, -EBUSY, "still_recording",
                     "session %s is open; POST /stop_profile first", id);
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
        return still_recording(id, error);
    if (exists(shelf, id, ".pinned"))
        return error_set(error, -EBUSY, "pinned", "session %s is pinned; unpin it first", id);

    pthread_mutex_lock(&shelf->deletion);
    int r = unlink(path_of(shelf, id, ".db", path));
    pthread_mutex_unlock(&shelf->deletion);
    if (r < 0)
        return errno == ENOENT ? no_such_session(id, error)
                               : error_set(error, -EIO, "storage", "cannot delete %s: %m", path);
    for (size_t i = 0; i < LENGTH(companions); i++)
        unlink(path_of(shelf, id, companions[i], path));
    return 0;
}

int shelf_replace(struct shelf *shelf, const char *id, const char *draft, struct error *error)
{
    char path[PATH_MAX];
    int r = files_sync(draft);

    path_of(shelf, id, ".db", path);
    pthread_mutex_lock(&shelf->deletion);
    if (r >= 0 && (access(path, F_OK) < 0 || rename(draft, path) < 0))
        r = -errno;
    pthread_mutex_unlock(&shelf->deletion);
    if (r < 0)
        return r == -ENOENT
                   ? no_such_session(id, error)
                   : error_set(error, -EIO, "storage", "cannot write %s: %s", path, strerror(-r));
    files_sync(shelf->folder);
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

    if (!writer_is_unfinished(path_of(shelf, id, ".db", path)))
        return;
    pthread_mutex_lock(&shelf->recovery);
    int r = writer_recover(path, &error);
    pthread_mutex_unlock(&shelf->recovery);

    if (r < 0)
        log_warning("%s", error.message);
    else if (r > 0)
        log_warning("session %s was interrupted; it keeps what had been written", id);
}

int shelf_open_file(struct shelf *shelf, const char *id, struct error *error)
{
    char path[PATH_MAX];

    if (shelf_is_held(shelf, id))
        return still_recording(id, error);
    recover(shelf, id);
    if (writer_is_unfinished(path_of(shelf, id, ".db", path)))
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

struct usage {
    int64_t bytes, count;
};

/* Adds a session. Returns the setting that all so far exceed, were it divided by `parts`. */
static const char *use(struct usage *usage, const struct entry *entry,
                       const struct retention *retention, int parts)
{
    usage->bytes += entry->size;
    if (++usage->count == 1) /* the newest stays, however large: its owner has yet to read it */
        return NULL;
    if (retention->max_sessions && usage->count > retention->max_sessions / parts)
        return "keep_sessions";
    return retention->max_total_bytes && usage->bytes > retention->max_total_bytes / parts
               ? "keep_size"
               : NULL;
}

static void expire(struct shelf *shelf, const char *id, const char *limit)
{
    struct error error;

    if (limit && shelf_delete(shelf, id, &error) == 0)
        log_info("session %s expired under %s", id, limit);
}

static bool is_unasked(const char *id)
{
    return strstr(id, opener_suffixes[OPENER_ENGINE]) ||
           strstr(id, opener_suffixes[OPENER_TRIGGER]);
}

/*
 * Any agent's user can open windows and set triggers off, and must not be able to push the
 * operator's sessions out. So past half of a limit, such sessions get only the room that is left
 * over.
 */
void shelf_tidy(struct shelf *shelf, const struct retention *retention)
{
    AUTO_VECTOR entries all = { 0 };
    struct usage everyones = { 0 }, unasked = { 0 };
    int64_t now_ns = clock_ns(CLOCK_REALTIME);
    struct error error;
    size_t surplus = 0;

    if (scan(shelf, &all, &error) < 0)
        log_warning("%s", error.message);
    VECTOR_FOREACH (entry, &all) {
        if (shelf_is_held(shelf, entry->id))
            continue;
        recover(shelf, entry->id);
        if (entry->id_ms < 0 || exists(shelf, entry->id, ".pinned"))
            continue;
        if (retention->max_age_ns && now_ns - entry->modified_ns > retention->max_age_ns)
            expire(shelf, entry->id, "keep_for");
        else if (is_unasked(entry->id) && use(&unasked, entry, retention, 2))
            all.items[surplus++] = *entry;
        else
            expire(shelf, entry->id, use(&everyones, entry, retention, 1));
    }
    for (size_t i = 0; i < surplus; i++)
        expire(shelf, all.items[i].id, use(&everyones, &all.items[i], retention, 1));
}

/* Else a clock that was set back would make the newest sessions the first to expire. */
static void resume_ids(struct shelf *shelf)
{
    AUTO_VECTOR entries all = { 0 };
    struct error error;

    if (scan(shelf, &all, &error) == 0 && all.count)
        shelf->latest_id_ms = all.items[0].id_ms;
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
        .recovery = PTHREAD_MUTEX_INITIALIZER,
        .deletion = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .held = json_object(),
    };
    if (!shelf->folder || !shelf->held)
        return error_no_memory(error);

    int r = claim_folder(shelf, state_dir, error);
    if (r < 0)
        return r;
    delete_drafts(shelf);
    resume_ids(shelf);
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
