#include "cli/files/layout.h"

#include "base/text.h"
#include "cli/files/source.h"

/* DIR/session.db gives DIR, and DIR/NAME.db gives DIR/NAME. */
static char *own_folder(const char *path)
{
    const char *name = path_name(path);
    const char *dot = strrchr(name, '.');

    if (text_equal(name, SESSION_FILE_NAME))
        return path_folder(path);
    if (dot && text_equal(dot, ".db"))
        return strndup(path, dot - path);
    return text_format("%s.export", path);
}

static char *choose_folder(const char *path, const char *input, const char *output, bool is_alone)
{
    if (is_alone)
        return output ? strdup(output) : path_folder(path);
    if (!output)
        return own_folder(path);

    const char *relative = path + strlen(input);
    AUTO_FREE char *below = own_folder(relative + strspn(relative, "/"));
    if (!below)
        return NULL;
    return text_equal(below, ".") ? strdup(output) : path_join(output, below);
}

int layout_folders(paths *folders, const paths *found, const char *input, const char *output,
                   struct error *error)
{
    VECTOR_FOREACH (path, found) {
        AUTO_FREE char *folder = choose_folder(*path, input, output, found->count == 1);

        if (!folder || !vector_reserve(folders, 1))
            return error_no_memory(error);
        for (size_t i = 0; i < folders->count; i++)
            if (text_equal(folders->items[i], folder))
                return error_set(error, -EEXIST, "same_folder",
                                 "%s and %s would both be exported to %s; rename one",
                                 found->items[i], *path, folder);
        folders->items[folders->count++] = TAKE(folder);
    }
    return 0;
}
