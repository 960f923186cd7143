#include "analysis/stacks/owners.h"

#include "base/text.h"

const char *const owner_names[] = {
    [OWNER_USER] = "user",
    [OWNER_ENGINE] = "engine",
    [OWNER_LIBRARY] = "library",
};

/* Where torch.compile leaves the code that it writes. */
static const char *const generated_folders[] = { "/torchinductor_", "/torch_compile_cache/" };

/* Libraries that people often build and run in a checkout. */
static const char *const vendor_packages[] = { "/torch_npu/", "/triton/" };

void owners_clear(struct owners *owners)
{
    VECTOR_FOREACH (folder, &owners->folders)
        free(folder->path);
    vector_clear(&owners->folders);
}

/* All but site_packages name a package's own folder, which is part of its modules' names. */
static bool add_folder(struct owners *owners, const char *fact, const char *path)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *folder = text_format("%s/", path);

    if (!slash || owners->folders.count == OWNERS_FOLDERS_MAX)
        return true;

    size_t start = text_equal(fact, "python.site_packages") ? strlen(path) : (size_t)(slash - path);
    enum owner owner = text_equal(fact, "python.engine") ? OWNER_ENGINE : OWNER_LIBRARY;
    return folder &&
           vector_push(&owners->folders, (struct known_folder){ TAKE(folder), start + 1, owner });
}

static bool add_folders(void *owners, sqlite3_stmt *row)
{
    AUTO_FREE char *paths = row_copy_text(row, 1);

    for (char *rest = paths; rest;)
        if (!add_folder(owners, row_text(row, 0) ?: "", strsep(&rest, ":")))
            return false;
    return paths;
}

int owners_load(struct owners *owners, struct session *session, struct error *error)
{
    return rows_read(session,
                     "SELECT DISTINCT key, value FROM process_facts "
                     "WHERE key IN ('python.engine', 'python.agent', 'python.site_packages')",
                     add_folders, owners, error);
}

/* What follows the last `part` of `file`, or NULL. */
static const char *after_last(const char *file, const char *part)
{
    const char *rest = NULL;

    for (const char *at = file; (at = strstr(at, part)); at++)
        rest = at + strlen(part);
    return rest;
}

/* The end of the path of a module that is installed, or in the standard library; or NULL. */
static const char *installed_module(const char *file)
{
    const char *version = after_last(file, "/lib/python3.") ?: after_last(file, "/lib64/python3.");
    const char *slash = version ? strchr(version, '/') : NULL;

    return after_last(file, "/site-packages/") ?: after_last(file, "/dist-packages/") ?: slash ? slash + 1 : NULL;
}

static const char *vendor_module(const char *file)
{
    for (size_t i = 0; i < LENGTH(vendor_packages); i++) {
        const char *rest = after_last(file, vendor_packages[i]);

        if (rest)
            return rest - strlen(vendor_packages[i]) + 1;
    }
    return NULL;
}

/* "<string>" is a script of `python -c`, but also the methods that dataclasses write. */
static bool is_generated(const struct function *function)
{
    for (size_t i = 0; i < LENGTH(generated_folders); i++)
        if (strstr(function->file, generated_folders[i]))
            return true;
    if (text_equal(function->file, "<string>") || text_equal(function->file, "<stdin>"))
        return text_after(function->name, "__");
    return function->file[0] == '<';
}

/* The innermost folder decides: the engine may lie in site-packages. */
void owners_assign(const struct owners *owners, struct function *function)
{
    const char *file = function->file, *dot = strrchr(function->qualified_name, '.');
    const char *installed = installed_module(file) ?: vendor_module(file);
    const char *innermost = installed ?: file;

    function->name = dot && dot[1] ? dot + 1 : function->qualified_name;
    function->module = innermost;
    function->owner = installed || is_generated(function) ? OWNER_LIBRARY : OWNER_USER;
    VECTOR_FOREACH (folder, &owners->folders) {
        const char *rest = text_after(file, folder->path);

        if (rest && rest > innermost) {
            innermost = rest;
            function->module = file + folder->module_start;
            function->owner = folder->owner;
        }
    }
}
