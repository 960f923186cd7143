/*
 * A disk that fails on cue, for LD_PRELOAD. $FAULTY_DISK names a symbolic link, whose target says
 * how the disk is at present: "full", "read-only", "broken", "slow" or "hung". With no link, it is
 * sound. Reading always works.
 */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOW_US 5000
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool is(const char *state)
{
    char target[16] = "";
    int saved_errno = errno;
    bool is_set = readlink(getenv("FAULTY_DISK") ?: "", target, sizeof(target) - 1) > 0;

    errno = saved_errno;
    return is_set && strcmp(target, state) == 0;
}

/* Takes as long as the disk does, and sets errno if it refuses. */
static bool refuses(bool needs_space)
{
    while (is("hung"))
        usleep(SLOW_US);
    if (is("slow"))
        usleep(SLOW_US);

    int cause = is("read-only")             ? EROFS
                : is("broken")              ? EIO
                : needs_space && is("full") ? ENOSPC
                                            : 0;
    errno = cause ?: errno;
    return cause;
}

int open64(const char *path, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);

    bool creates = flags & O_CREAT && access(path, F_OK) < 0;
    return creates && refuses(true) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    return refuses(true) ? -1 : REAL(pwrite64)(fd, bytes, size, offset);
}

int fsync(int fd)
{
    return refuses(false) ? -1 : REAL(fsync)(fd);
}

int fdatasync(int fd)
{
    return refuses(false) ? -1 : REAL(fdatasync)(fd);
}

int unlink(const char *path)
{
    return refuses(false) ? -1 : REAL(unlink)(path);
}
