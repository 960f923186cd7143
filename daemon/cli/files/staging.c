#include "cli/files/staging.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/signals.h"
#include "base/text.h"
#include "cli/views/terminal.h"
#include "session/format.h"

#define PATHS_MAX 256
#define BUFFER_SIZE (256 << 10)

struct staging {
    /* What we have created, oldest first. A signal handler reads these. */
    struct {
        char *path;
        char *final; /* NULL for a folder, and for what SQLite keeps beside a file */
    } made[PATHS_MAX];
    volatile sig_atomic_t count;
    char *folder;

    /* The file that is being written. */
    FILE *file;
    int fd, write_errno;
    size_t size;
    char buffer[BUFFER_SIZE];
};

static struct staging *volatile current;

static void remove_made(const struct staging *staging)
{
    for (int i = staging->count - 1; i >= 0; i--)
        if (unlink(staging->made[i].path) < 0)
            rmdir(staging->made[i].path); /* fails once it holds a finished file */
}

static void on_signal(int number)
{
    if (current)
        remove_made(current);
    signal(number, SIG_DFL);
    raise(number);
}

static void watch_signals(void)
{
    static const int numbers[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };

    for (size_t i = 0; i < LENGTH(numbers); i++)
        if (signal(numbers[i], on_signal) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

void staging_free(struct staging *staging)
{
    if (!staging)
        return;
    fclosep(&staging->file);
    closep(&staging->fd);
    remove_made(staging);
    current = NULL;
    for (int i = 0; i < staging->count; i++) {
        free(staging->made[i].path);
        free(staging->made[i].final);
    }
    free(staging->folder);
    free(staging);
}

int staging_check_output(const struct invocation *call, const char *output, struct error *error)
{
    struct stat status;
    bool exists = output && stat(output, &status) == 0;

    if (!output)
        return error_usage(error, "say where to write the session: -o FILE.db");
    if (!path_name(output)[0] || (exists && !S_ISREG(status.st_mode)))
        return error_usage(error, "-o takes the name of a file, and %s is not one", output);
    if (exists && !params_flag(call->options, "force", false))
        return error_set(error, -EEXIST, "exists", "%s exists; -f replaces it", output);
    return 0;
}

static int cannot_write(const char *path, int number, struct error *error)
{
    bool is_full = number == ENOSPC || number == EDQUOT;

    return error_set(error, -number, "write_failed", "cannot write %s: %s; %s", path,
                     strerror(number),
                     is_full ? "make room, or choose another folder" : "choose another folder");
}

/* Takes both strings. Signals are held from the making of the path until here. */
static void remember(struct staging *staging, char *path, char *final)
{
    staging->made[staging->count].path = path;
    staging->made[staging->count++].final = final;
}

static int make_folders(struct staging *staging, struct error *error)
{
    HOLD_SIGNALS();

    for (const char *end = staging->folder; *end && staging->count < PATHS_MAX;) {
        end = strchrnul(end + 1, '/');

        AUTO_FREE char *path = strndup(staging->folder, end - staging->folder);
        if (!path)
            return error_no_memory(error);
        if (access(path, F_OK) == 0)
            continue;
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            return cannot_write(path, errno, error);
        remember(staging, TAKE(path), NULL);
    }
    return 0;
}

int staging_new(struct staging **ret, const char *folder, struct error *error)
{
    AUTO(staging) staging = calloc(1, sizeof(*staging));

    if (!staging)
        return error_no_memory(error);
    staging->fd = -1;
    staging->folder = strdup(folder);
    if (!staging->folder)
        return error_no_memory(error);
    current = staging;
    watch_signals();

    int r = make_folders(staging, error);
    if (r < 0)
        return r;

    *ret = TAKE(staging);
    return 0;
}

int staging_new_beside(struct staging **ret, const char *path, struct error *error)
{
    AUTO_FREE char *folder = path_folder(path);

    return folder ? staging_new(ret, folder, error) : error_no_memory(error);
}

const char *staging_hidden_path(const struct staging *staging)
{
    return staging->made[staging->count - 1].path;
}

/* Our own, to keep the first errno and to show progress whoever writes. */
static ssize_t on_write(void *cookie, const char *data, size_t size)
{
    struct staging *staging = cookie;

    for (size_t done = 0; done < size && !staging->write_errno;) {
        ssize_t written = write(staging->fd, data + done, size - done);

        if (written < 0)
            staging->write_errno = errno;
        done += written;
    }
    if ((staging->size + size) >> 20 != staging->size >> 20)
        terminal_progress("%zu MiB of %s", (staging->size + size) >> 20,
                          staging->made[staging->count - 1].final);
    staging->size += size;
    return staging->write_errno ? 0 : (ssize_t)size;
}

int staging_begin(struct staging *staging, const char *name, FILE **ret, struct error *error)
{
    AUTO_FREE char *path = path_join(staging->folder, ".npuprof-XXXXXX");
    AUTO_FREE char *final = path_join(staging->folder, name);
    HOLD_SIGNALS();

    if (!path || !final || staging->count == PATHS_MAX)
        return error_no_memory(error);
    staging->fd = mkostemp(path, O_CLOEXEC);
    if (staging->fd < 0)
        return cannot_write(final, errno, error);
    remember(staging, TAKE(path), TAKE(final));

    staging->size = 0;
    staging->file = fopencookie(staging, "w", (cookie_io_functions_t){ .write = on_write });
    if (!staging->file)
        return error_no_memory(error);
    setvbuf(staging->file, staging->buffer, _IOFBF, sizeof(staging->buffer));
    *ret = staging->file;
    return 0;
}

int staging_end(struct staging *staging, int r, struct error *error)
{
    fclose(TAKE(staging->file));
    /* A network file system reports a full disk only now. */
    if (close(TAKE_FD(staging->fd)) < 0 && !staging->write_errno)
        staging->write_errno = errno;
    terminal_progress_end();
    if (staging->write_errno)
        return cannot_write(staging->made[staging->count - 1].final, staging->write_errno, error);
    return r;
}

int staging_add_database(struct staging *staging, const char *name, const char **ret_path,
                         struct error *error)
{
    static const char *const suffixes[] = { SESSION_DRAFT_SUFFIX, "-wal", "-shm", "-journal" };
    HOLD_SIGNALS();
    FILE *unused;
    int r = staging_begin(staging, name, &unused, error) ?: staging_end(staging, 0, error);

    if (r < 0)
        return r;
    *ret_path = staging_hidden_path(staging);
    for (size_t i = 0; i < LENGTH(suffixes); i++) {
        char *path =
            staging->count < PATHS_MAX ? text_format("%s%s", *ret_path, suffixes[i]) : NULL;

        if (!path)
            return error_no_memory(error);
        remember(staging, path, NULL);
    }
    return 0;
}

int staging_commit(struct staging *staging, struct error *error)
{
    HOLD_SIGNALS(); /* so that new files never stand beside old ones */
    mode_t mask = umask(0);

    umask(mask);
    for (int i = 0; i < staging->count; i++) {
        if (!staging->made[i].final)
            continue;
        chmod(staging->made[i].path, 0666 & ~mask); /* some file systems have no modes */
        if (rename(staging->made[i].path, staging->made[i].final) < 0)
            return cannot_write(staging->made[i].final, errno, error);
    }
    return 0;
}
