#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ssize_t file_read(const char *path, char *buffer, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    size_t used = 0;
    ssize_t got = 0;

    buffer[0] = '\0';
    if (fd < 0)
        return -errno;
    while (used < size && (got = read(fd, buffer + used, size - used)) > 0)
        used += got;

    ssize_t r = got < 0 ? -errno : used == size ? -EFBIG : (ssize_t)used;
    buffer[used < size ? used : size - 1] = '\0';
    close(fd);
    return r;
}

int file_write(int fd, const char *bytes, size_t size)
{
    while (size) {
        ssize_t written = write(fd, bytes, size);

        if (written < 0)
            return -errno;
        bytes += written;
        size -= written;
    }
    return 0;
}

int folder_make(const char *path)
{
    char part[PATH_MAX];

    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        snprintf(part, sizeof(part), "%.*s", (int)(end - path), path);
        if (mkdir(part, 0777) < 0 && errno != EEXIST)
            return -errno;
    }
    return 0;
}

bool path_expand(const char *typed, char path[static PATH_MAX])
{
    static const char *const spellings[] = { "~", "$HOME", "${HOME}" };
    const char *home = getenv("HOME") ?: "", *rest = typed;
    size_t size = strcspn(typed, "/");

    for (size_t i = 0; home[0] && i < sizeof(spellings) / sizeof(spellings[0]); i++)
        if (strlen(spellings[i]) == size && memcmp(typed, spellings[i], size) == 0)
            rest = typed + size;
    return snprintf(path, PATH_MAX, "%s%s", rest == typed ? "" : home, rest) < PATH_MAX;
}

void report(const char *format, ...)
{
    char line[2 * PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    dprintf(STDERR_FILENO, "[npuprof] %s\n", line);
}
