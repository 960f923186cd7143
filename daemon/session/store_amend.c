/* Changes a closed session, through a copy. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "session/format.h"
#include "session/store_private.h"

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

    store_path(store, id, ".db", path);
    pthread_mutex_lock(&store->deletion);
    unlink(
        store_path(store, id, ".handed", mark)); /* the engine's copy lacks what is being added */
    if (r >= 0 && (access(path, F_OK) < 0 || rename(draft, path) < 0))
        r = -errno;
    pthread_mutex_unlock(&store->deletion);
    if (r < 0)
        return r == -ENOENT ? store_no_such_session(id, error) : error_cannot_write(error, r, path);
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
    store_path(store, id, ".db" SESSION_DRAFT_SUFFIX, draft);

    int r = fstat(fd, &original) < 0 ? -errno : files_copy(fd, original.st_size, draft, 0600);
    r = r < 0 ? error_cannot_write(error, r, draft) : amend(context, draft, error);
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
