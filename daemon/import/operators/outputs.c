#include "import/operators/outputs.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/dictionary.h"
#include "base/text.h"
#include "import/operators/database.h"
#include "import/operators/vendor.h"

#define DEPTH_MAX 12
#define TIMESTAMP_DIGITS 14
#define PYTORCH "pytorch"

struct pattern {
    const char *glob;
    enum file_kind kind;
    const char *format; /* if the name tells it */
};

static const struct pattern known_names[] = {
    { "profiler_info*.json", FILE_INFO, "torch_npu" },
    { "profiler_metadata.json", FILE_INFO },
    { "info.json.+([0-9])", FILE_INFO },
    { "trace_view.json?(.gz)", FILE_TRACE, "torch_npu" },
    { "msprof?(_slice)+(_+([0-9])).json?(.gz)", FILE_TRACE, "msprof" },
    { "*trace.json?(.gz)", FILE_TRACE, PYTORCH },
    { "kernel_details.csv?(.gz)", FILE_KERNELS, "torch_npu" },
    { "op_summary?(_slice)*(_+([0-9])).csv?(.gz)", FILE_KERNELS, "msprof" },
    { "ascend_pytorch_profiler*.db", FILE_DATABASE, "torch_npu" },
    { "msprof*(_+([0-9])).db", FILE_DATABASE, "msprof" },
    { "@(memory_record|npu_module_mem|npu_mem)?(_*).csv", FILE_MEMORY },
    { "step_trace_time.csv", FILE_STEPS },
    { "communication.json", FILE_COLLECTIVES },
    { "communication_matrix.json", FILE_MATRIX },
    { "@(analysis|communication_analyzer).db", FILE_ANALYSIS },
    { 0 },
};

/* A file that the user names may have been renamed. */
static const struct pattern any_names[] = {
    { "*.json?(.gz)", FILE_TRACE, "torch_npu" },
    { "*.@(csv|tsv|txt)?(.gz)", FILE_KERNELS, "torch_npu" },
    { "*.db", FILE_DATABASE, "torch_npu" },
    { 0 },
};

/* Folders whose files count as their parent's. */
#define INNER_FOLDERS \
    "@(ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output|analyze|summary|timeline)"
#define DEVICE_FOLDERS "device_+([0-9])"

struct search {
    struct outputs *outputs;
    struct dictionary visited; /* links may lead in circles */
    bool is_out_of_memory;
};

struct listing {
    struct dirent **entries;
    int count; /* a negative errno if it cannot be read */
};

static bool matches(const char *glob, const char *name)
{
    return fnmatch(glob, name, FNM_EXTMATCH | FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static const char *name_of(const char *path)
{
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static const struct pattern *find_pattern(const struct pattern *patterns, const char *path)
{
    while (patterns->glob && !matches(patterns->glob, name_of(path)))
        patterns++;
    return patterns->glob ? patterns : NULL;
}

static struct listing list(const char *folder)
{
    struct listing listing = { 0 };
    int count = scandir(folder, &listing.entries, NULL, versionsort);

    listing.count = count < 0 ? -errno : count;
    return listing;
}

static void listing_clear(struct listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

static bool listing_has(const struct listing *listing, const char *glob)
{
    for (int i = 0; i < listing->count; i++)
        if (matches(glob, listing->entries[i]->d_name))
            return true;
    return false;
}

static void output_clear(struct output *output)
{
    VECTOR_FOREACH (file, &output->files)
        free(file->path);
    vector_clear(&output->files);
    free(TAKE(output->path));
    free(TAKE(output->passed_over));
}

void outputs_clear(struct outputs *outputs)
{
    VECTOR_FOREACH (output, &outputs->all)
        output_clear(output);
    vector_clear(&outputs->all);
}

bool output_has(const struct output *output, enum file_kind kind)
{
    VECTOR_FOREACH (file, &output->files)
        if (file->kind == kind)
            return true;
    return false;
}

static bool has_data(const struct output *output)
{
    VECTOR_FOREACH (file, &output->files)
        if (file->kind != FILE_INFO)
            return true;
    return false;
}

static void drop_files(struct output *output, enum file_kind kind)
{
    size_t kept = 0;

    VECTOR_FOREACH (file, &output->files)
        if (file->kind == kind)
            free(file->path);
        else
            output->files.items[kept++] = *file;
    output->files.count = kept;
}

/* The length of a path without its endings, and without the time of the export that made it. */
static size_t stem_size(const char *path)
{
    const char *name = name_of(path), *end = strchrnul(name, '.'), *digits = end;

    while (digits > name && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    return (end - digits >= TIMESTAMP_DIGITS ? digits : end) - path;
}

/* Each export leaves a set of files. They are listed in order, so the latest one stays. */
static void drop_earlier_export(struct output *output, const char *path, enum file_kind kind)
{
    if (output->files.count == 0)
        return;

    struct output_file *last = &output->files.items[output->files.count - 1];
    if (last->kind == kind && stem_size(last->path) == stem_size(path) &&
        strncmp(last->path, path, stem_size(path)) == 0) {
        free(last->path);
        output->files.count--;
    }
}

static void add_file(struct search *search, struct output *output, const char *path,
                     const struct pattern *pattern)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    drop_earlier_export(output, path, pattern->kind);

    AUTO_FREE char *copy = strdup(path);
    if (!copy || !vector_push(&output->files,
                              (struct output_file){ pattern->kind, TAKE(copy), status.st_size }))
        search->is_out_of_memory = true;
    output->format = output->format ?: pattern->format;
}

static void pass_over(struct output *output, enum file_kind kind)
{
    VECTOR_FOREACH (file, &output->files)
        if (file->kind == kind && !output->passed_over)
            output->passed_over = TAKE(file->path);
    drop_files(output, kind);
}

static bool has_operators_in_database(const struct output *output)
{
    VECTOR_FOREACH (file, &output->files)
        if (file->kind == FILE_DATABASE && database_has_operators(file->path))
            return true;
    return false;
}

/* A profiler writes all of the text or none, so a part of it beside a database is worth a word. */
static void choose_text_or_database(struct output *output)
{
    if (output_has(output, FILE_KERNELS) && output_has(output, FILE_TRACE))
        drop_files(output, FILE_DATABASE);
    else if (output_has(output, FILE_KERNELS) && !has_operators_in_database(output))
        pass_over(output, FILE_DATABASE);
    if (!output_has(output, FILE_DATABASE))
        return;
    pass_over(output, FILE_KERNELS);
    pass_over(output, FILE_TRACE);
    drop_files(output, FILE_MEMORY);
}

static void add_output(struct search *search, struct output *output, const char *path)
{
    choose_text_or_database(output);
    if (output_has(output, FILE_COLLECTIVES))
        drop_files(output, FILE_ANALYSIS);
    for (int i = 0; i < 2 && output_has(output, FILE_ANALYSIS); i++)
        drop_files(output, (enum file_kind[]){ FILE_STEPS, FILE_MATRIX }[i]);

    output->format = output->format ?: "torch_npu";
    output->path = strdup(path);
    if (output->path && vector_push(&search->outputs->all, *output))
        *output = (struct output){ 0 };
    else
        search->is_out_of_memory = true;
}

static bool is_pytorch(const struct pattern *pattern)
{
    return pattern->format && text_equal(pattern->format, PYTORCH);
}

/* Takes the files of `folder`, and with `goes_in` of its inner folders. */
static void gather(struct search *search, struct output *output, const char *folder,
                   bool wants_info_only, bool goes_in)
{
    CLEANUP(listing_clear) struct listing listing = list(folder);

    if (listing.count == -EACCES)
        output->failure = EACCES;
    for (int i = 0; i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        const struct pattern *pattern = find_pattern(known_names, name);
        AUTO_FREE char *path = text_format("%s/%s", folder, name);

        if (!path)
            search->is_out_of_memory = true;
        else if (pattern && (wants_info_only ? pattern->kind == FILE_INFO : !is_pytorch(pattern)))
            add_file(search, output, path, pattern);
        else if (goes_in && (matches(INNER_FOLDERS, name) || matches(DEVICE_FOLDERS, name)))
            gather(search, output, path, wants_info_only || matches(DEVICE_FOLDERS, name), false);
    }
}

static void add_lone_file(struct search *search, const char *path, const struct pattern *pattern)
{
    CLEANUP(output_clear) struct output output = { 0 };
    AUTO_FREE char *copy = strdup(path);
    char *folder = copy ? dirname(copy) : NULL;

    add_file(search, &output, path, pattern);
    if (folder && matches(INNER_FOLDERS, name_of(folder)) && !is_pytorch(pattern))
        gather(search, &output, dirname(folder), true, true);
    if (has_data(&output))
        add_output(search, &output, path);
}

/* CANN's export is all there is after export_chrome_trace(), or msprof --export on the folder. */
static void gather_from_cann(struct search *search, struct output *output, const char *folder,
                             const struct listing *listing)
{
    for (int i = 0; i < listing->count; i++) {
        AUTO_FREE char *path = text_format("%s/%s", folder, listing->entries[i]->d_name);

        if (!path)
            search->is_out_of_memory = true;
        else if (matches("PROF_*", name_of(path)))
            gather(search, output, path, false, true);
    }
}

static void search_folder(struct search *search, const char *folder, int depth);

static void search_entries(struct search *search, const char *folder, const struct listing *listing,
                           int depth)
{
    for (int i = 0; i < listing->count; i++) {
        const struct dirent *entry = listing->entries[i];
        const struct pattern *pattern = find_pattern(known_names, entry->d_name);
        AUTO_FREE char *path = text_format("%s/%s", folder, entry->d_name);

        if (!path)
            search->is_out_of_memory = true;
        else if (pattern && is_pytorch(pattern))
            add_lone_file(search, path, pattern);
        else if (entry->d_type != DT_REG && !matches("@(.*|" INNER_FOLDERS ")", entry->d_name))
            search_folder(search, path, depth + 1);
    }
}

static bool is_new_folder(struct search *search, const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return false;

    bool *was_seen = dictionary_get(&search->visited, KEY_OF(status.st_dev), KEY_OF(status.st_ino));
    search->is_out_of_memory |= !was_seen;
    if (!was_seen || *was_seen)
        return false;
    *was_seen = true;
    return true;
}

static void search_folder(struct search *search, const char *folder, int depth)
{
    if (depth > DEPTH_MAX || !is_new_folder(search, folder))
        return;

    CLEANUP(listing_clear) struct listing listing = list(folder);
    CLEANUP(output_clear) struct output output = { 0 };
    bool is_msprof = matches("PROF_*", name_of(folder)) &&
                     (listing.count < 0 || listing_has(&listing, "@(host|" DEVICE_FOLDERS ")"));
    bool is_torch = matches("*_ascend_pt", name_of(folder)) ||
                    listing_has(&listing, "@(ASCEND_PROFILER_OUTPUT|profiler_info*.json)");
    size_t found = search->outputs->all.count;

    /* Our own exports have files of the vendor's names. */
    if (!listing_has(&listing, "@(session.db|.npuprof-export)") || is_torch || is_msprof)
        gather(search, &output, folder, false, true);
    if (!is_torch && !(is_msprof && has_data(&output)))
        search_entries(search, folder, &listing, depth);
    if (!has_data(&output)) {
        output.is_raw = is_torch || (is_msprof && search->outputs->all.count == found);
        output.format = is_torch ? "torch_npu" : "msprof";
        if (is_torch)
            gather_from_cann(search, &output, folder, &listing);
    }
    if (has_data(&output) || output.is_raw || (output.failure && depth == 0))
        add_output(search, &output, folder);
}

int outputs_find(struct outputs *ret, const char *path, struct error *error)
{
    struct search search = { ret, DICTIONARY_OF(bool) };
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;

    if (!real || stat(real, &status) < 0)
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", path);

    const struct pattern *pattern =
        find_pattern(known_names, path) ?: find_pattern(any_names, path);
    if (S_ISDIR(status.st_mode))
        search_folder(&search, matches(INNER_FOLDERS, name_of(real)) ? dirname(real) : real, 0);
    else if (pattern)
        add_lone_file(&search, real, pattern);
    dictionary_clear(&search.visited);
    return search.is_out_of_memory ? error_no_memory(error) : 0;
}

int output_check(const struct output *output, struct error *error)
{
    if (output->failure)
        return error_set(error, -output->failure, "cannot_read",
                         "cannot read all of %s: %s; run this as its owner", output->path,
                         strerror(output->failure));
    if (!output->is_raw || has_data(output))
        return 0;

    AUTO_FREE char *quoted = shell_quote(output->path);
    return error_set(error, -ENODATA, "not_parsed",
                     "%s has not been parsed, or its parser failed; where CANN is installed, run: "
                     "%s%s",
                     name_of(output->path),
                     text_equal(output->format, "msprof") ? "msprof --export=on --output="
                                                          : "python3 -c '" VENDOR_ANALYSE "' ",
                     quoted ?: output->path);
}
