/*
 * A descriptor that the agent keeps inside someone else's program. A program may close those that
 * it does not know, and use their numbers again; so each is checked by its inode before it is used.
 */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

/* All zeroes is none. */
struct descriptor {
    _Atomic int fd; /* set last, so that any thread may call descriptor_get() */
    dev_t device;
    ino_t inode;
};

/* Takes `fd` over. It may be -1, with errno set; on failure that stays so. */
static inline bool descriptor_adopt(struct descriptor *descriptor, int fd)
{
    struct stat status;

    if (fd >= 0 && fd <= STDERR_FILENO) { /* the program would print into it */
        int low = fd;

        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    descriptor->device = status.st_dev;
    descriptor->inode = status.st_ino;
    descriptor->fd = fd;
    return true;
}

/* -1 if there is none, or if it is no longer ours. */
static inline int descriptor_get(const struct descriptor *descriptor)
{
    struct stat status;
    bool is_ours = descriptor->fd && fstat(descriptor->fd, &status) == 0 &&
                   status.st_dev == descriptor->device && status.st_ino == descriptor->inode;

    return is_ours ? descriptor->fd : -1;
}

static inline void descriptor_close(struct descriptor *descriptor)
{
    int fd = descriptor_get(descriptor);

    if (fd >= 0)
        close(fd);
    descriptor->fd = 0;
}
