#include "base/proc.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>

#include "base/text.h"
#include "base/vector.h"

#define CHUNK_SIZE 4096
#define FILE_SIZE_MAX (64 << 20)
#define NAMESPACE_LEVELS_MAX 33

char *proc_read(pid_t pid, const char *name, size_t *ret_size)
{
    AUTO_FREE char *path = text_format("/proc/%d/%s", pid, name);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    AUTO_VECTOR VECTOR(char) text = { 0 };
    ssize_t size;

    if (fd < 0)
        return NULL;
    do {
        if (!vector_reserve(&text, CHUNK_SIZE + 1))
            return NULL;
        size = read(fd, text.items + text.count, CHUNK_SIZE);
        if (size < 0)
            return NULL;
        text.count += size;
    } while (size > 0 && text.count < FILE_SIZE_MAX);

    text.items[text.count] = '\0';
    if (ret_size)
        *ret_size = text.count;
    return TAKE(text.items);
}

const char *proc_field(const char *status, const char *key)
{
    for (const char *line = status; line; line = strchr(line, '\n')) {
        const char *rest = text_after(line += *line == '\n', key);

        if (rest && *rest == ':')
            return rest + 1 + strspn(rest + 1, " \t");
    }
    return NULL;
}

size_t proc_numbers(const char *status, const char *key, long *numbers, size_t capacity)
{
    const char *at = proc_field(status, key);
    size_t count = 0;

    for (char *end; at && count < capacity && isdigit(*at); at = end + strspn(end, " \t"))
        numbers[count++] = strtol(at, &end, 10);
    return count;
}

pid_t proc_parent(const char *status)
{
    long parent = 0;

    proc_numbers(status, "PPid", &parent, 1);
    return (pid_t)parent;
}

pid_t proc_parent_of(pid_t pid)
{
    AUTO_FREE char *status = proc_read(pid, "status", NULL);

    return proc_parent(status);
}

bool proc_descends_from(pid_t pid, pid_t ancestor)
{
    while (pid > 0 && pid != ancestor)
        pid = proc_parent_of(pid);
    return pid > 0;
}

int proc_nesting(const char *status, pid_t *ret_id)
{
    long ids[NAMESPACE_LEVELS_MAX];
    size_t count = proc_numbers(status, "NSpid", ids, LENGTH(ids));

    if (count < 2)
        return 0;
    *ret_id = (pid_t)ids[count - 1];
    return (int)count - 1;
}
