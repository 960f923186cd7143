/* Folders and locks that the daemon owns. These return a negative errno, with no message. */
#pragma once

#include <sys/types.h>

/* As mkdir -p. */
int files_make_folders(const char *path, mode_t mode);

/* Returns a descriptor that holds the lock, or -EWOULDBLOCK if another process does. */
int files_lock(const char *path);

/* Makes a file's contents, or a folder's entries, durable. */
int files_sync(const char *path);
