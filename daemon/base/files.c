#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>

#include "base/auto.h"
#include "base/signals.h"
#include "base/text.h"

int files_make_folders(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    if (errno != ENOENT || !path[0])
        return -errno;

    AUTO_FREE char *copy = strdup(path);
    int r = copy ? files_make_folders(dirname(copy), mode) : -ENOMEM;
    return r < 0 || mkdir(path, mode) == 0 || errno == EEXIST ? r : -errno;
}

int files_lock(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -errno : TAKE_FD(fd);
}

/* Network file systems lack O_TMPFILE. */
int files_open_scratch(const char *folder)
{
    AUTO_FREE char *path = text_format("%s/.npuprof-XXXXXX", folder);
    HOLD_SIGNALS();
    AUTO_CLOSE int fd = path ? mkostemp(path, O_CLOEXEC) : -1;

    return fd < 0 || unlink(path) < 0 ? -errno : TAKE_FD(fd);
}

int files_sync(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

int files_write(const char *path, const char *data, size_t size, mode_t mode)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    ssize_t written = fd < 0 ? -1 : 0;

    for (size_t done = 0; written >= 0 && done < size; done += written)
        written = write(fd, data + done, size - done);
    return written < 0 ? -errno : 0;
}

int files_copy(int from, off_t size, const char *path, mode_t mode)
{
    unlink(path); /* so that nothing is written through a link */

    AUTO_CLOSE int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    ssize_t copied = to < 0 ? -1 : 1;

    for (off_t offset = 0; copied > 0 && offset < size;)
        copied = sendfile(to, from, &offset, size - offset);
    return copied < 0 ? -errno : 0;
}

/* A program can set the time of modification back, but not that of change. */
char *files_identity(const struct stat *status)
{
    return text_format("%ju:%ju:%jd:%jd.%09ld", (uintmax_t)status->st_dev,
                       (uintmax_t)status->st_ino, (intmax_t)status->st_size,
                       (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}
