#include "analysis/reconcile/result_path.h"

#include <glob.h>
#include <sys/stat.h>

#include "base/text.h"

/* What a tester's output folder holds, the best first. */
static const char *const usual_names[] = {
    "benchmark_summary.json",
    "benchmark_data.db",
    "benchmarks.json",
};

/* Files that are named after the one to read. */
static const struct {
    const char *ending, *better;
} companions[] = {
    { "benchmark_percentile.json", "benchmark_summary.json" },
    { "_details.jsonl", ".json" },
    { "_failed.jsonl", ".json" },
    { "_plot.html", ".json" },
    { ".html", ".json" },
    { ".csv", ".json" },
};

static char *if_exists(char *path)
{
    AUTO_FREE char *owned = path;

    return owned && access(owned, F_OK) == 0 ? TAKE(owned) : NULL;
}

char *result_path_sibling(const char *path, const char *name)
{
    return if_exists(text_format("%.*s%s", (int)(basename(path) - path), path, name));
}

static bool ends_with(const char *text, const char *ending)
{
    return strlen(text) >= strlen(ending) &&
           text_equal(text + strlen(text) - strlen(ending), ending);
}

char *result_path_renamed(const char *path, const char *from, const char *to)
{
    if (!ends_with(path, from))
        return NULL;
    return if_exists(text_format("%.*s%s", (int)(strlen(path) - strlen(from)), path, to));
}

static char *escape_for_glob(const char *text)
{
    char *escaped = calloc(2 * strlen(text) + 1, 1);

    for (char *end = escaped; end && *text; *end++ = *text++)
        if (strchr("\\*?[]{},", *text))
            *end++ = '\\';
    return escaped;
}

/* AISBench writes RUN/performances/MODEL/NAME.json, with NAME.csv beside it. */
static int find_aisbench_summary(char **ret, const char *folder, struct error *error)
{
    AUTO_FREE char *escaped = escape_for_glob(folder), *first = NULL;
    AUTO_FREE char *pattern =
        escaped ? text_format("%s{,*/,performances/*/}*.json", escaped) : NULL;
    CLEANUP(globfree) glob_t found = { 0 };

    if (!pattern || glob(pattern, GLOB_BRACE, NULL, &found) == GLOB_NOSPACE)
        return error_no_memory(error);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        AUTO_FREE char *companion = result_path_renamed(path, ".json", ".csv")
                                        ?: result_path_renamed(path, ".json", "_details.jsonl");

        if (companion && first)
            return error_set(error, -EBADMSG, "bad_result_file",
                             "there are several results; give one, such as %s or %s", first, path);
        if (companion && !(first = strdup(path)))
            return error_no_memory(error);
    }
    if (!first)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "%s holds no result of evalscope, guidellm or AISBench; give the load "
                         "tester's file",
                         folder);
    *ret = TAKE(first);
    return 0;
}

/* `folder` ends with a slash. */
static int find_in_folder(char **ret, const char *folder, struct error *error)
{
    for (size_t i = 0; i < LENGTH(usual_names); i++)
        if ((*ret = result_path_sibling(folder, usual_names[i])))
            return 0;
    return find_aisbench_summary(ret, folder, error);
}

/* The folder to search, with a slash at its end; NULL if `path` is to be read as a file. */
static char *folder_to_search(const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;

    if (!real || stat(real, &status) < 0)
        return NULL;
    if (S_ISDIR(status.st_mode))
        return text_format("%s%s", path, ends_with(path, "/") ? "" : "/");
    *(char *)basename(real) = '\0';
    return ends_with(path, ".db") ? result_path_renamed(real, "/db_data/", "/") : NULL;
}

int result_path_find(char **ret, const char *path, struct error *error)
{
    AUTO_FREE char *folder = folder_to_search(path);

    if (folder)
        return find_in_folder(ret, folder, error);
    for (size_t i = 0; access(path, F_OK) == 0 && i < LENGTH(companions); i++)
        if ((*ret = result_path_renamed(path, companions[i].ending, companions[i].better)))
            return 0;
    if (ends_with(path, ".csv") && access(path, F_OK) == 0)
        return error_set(error, -EBADMSG, "bad_result_file",
                         "%s is only a part of a result; give the JSON file that the load tester "
                         "saved beside it",
                         path);
    *ret = strdup(path);
    return *ret ? 0 : error_no_memory(error);
}
