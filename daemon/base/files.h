/* Files, folders and locks that we own. These return a negative errno, with no message. */
#pragma once

#include <stddef.h>
#include <sys/stat.h>

/* As mkdir -p. */
int files_make_folders(const char *path, mode_t mode);

/* Returns a descriptor that holds the lock, or -EWOULDBLOCK if another process does. */
int files_lock(const char *path);

/* Returns a descriptor of a new file without a name, which no way of ending leaves behind. Leaves
 * errno set too. */
int files_open_scratch(const char *folder);

/* Makes a file's contents, or a folder's entries, durable. */
int files_sync(const char *path);

/* Makes a new file of these bytes. */
int files_write(const char *path, const char *data, size_t size, mode_t mode);

/* Writes the first `size` bytes of `from`, or all that it has, over `path`. */
int files_copy(int from, off_t size, const char *path, mode_t mode);

/* A text that changes when the file is written, replaced or copied. From malloc(), or NULL. */
char *files_identity(const struct stat *status);
