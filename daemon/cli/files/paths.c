#include "cli/files/paths.h"

#include <libgen.h>

#include "base/text.h"

char *path_join(const char *folder, const char *name)
{
    if (!folder[0] || text_equal(folder, "."))
        return strdup(name);
    return text_format(path_name(folder)[0] ? "%s/%s" : "%s%s", folder, name);
}

char *path_folder(const char *path)
{
    AUTO_FREE char *copy = strdup(path);

    return copy ? strdup(dirname(copy)) : NULL;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

const char *path_of_scratch(void)
{
    const char *folder = getenv("TMPDIR");

    return folder && folder[0] ? folder : "/tmp";
}

bool paths_add(paths *list, const char *path)
{
    AUTO_FREE char *copy = strdup(path);

    return copy && vector_push(list, TAKE(copy));
}

void paths_clear(paths *list)
{
    VECTOR_FOREACH (path, list)
        free(*path);
    vector_clear(list);
}
