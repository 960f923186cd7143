/* Small files, and lines for MindIE's log. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define FILE_SIZE_MAX (64u << 10)

/* Terminates `buffer`. Gives the size, or a negative errno: -EFBIG if the file does not fit. */
ssize_t file_read(const char *path, char *buffer, size_t size);

/* These give 0 or a negative errno. */
int file_write(int fd, const char *bytes, size_t size);
int folder_make(const char *path); /* as mkdir -p */

/* Does what a shell would to a leading ~, $HOME or ${HOME}. False if the path is too long. */
bool path_expand(const char *typed, char path[static PATH_MAX]);

/* On stderr, where the vendor's library logs too. Only the configuration file's users get any. */
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
