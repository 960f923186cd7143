/* Finds the files, sorts them into engines, and plays each engine's to a translator. */
#include "import/service_profiler.h"

#include <fnmatch.h>
#include <fts.h>
#include <sys/param.h>

#include "base/text.h"

#define FORMAT_NAME "msServiceProfiler"
#define FILE_PATTERN RAW_FILE_PREFIX "*.db"
#define FILES_MAX 4096
#define EVENTS_PER_COMMIT 100000

struct raw_capture {
    const struct import *import;
    VECTOR(struct raw_file) files;
    struct recording *recording;
    int64_t first_ns, last_ns, events;
};

static void capture_clear(struct raw_capture *capture)
{
    VECTOR_FOREACH (file, &capture->files)
        raw_file_clear(file);
    vector_clear(&capture->files);
    recording_free(capture->recording);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static FTS *open_tree(const char *path)
{
    return fts_open((char *[]){ (char *)path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
                    by_name);
}

static void close_tree(FTS **tree)
{
    if (*tree)
        fts_close(*tree);
}

static bool is_raw_file(const FTSENT *entry)
{
    if (entry->fts_info == FTS_D)
        return marks_are_in(entry->fts_path);
    return entry->fts_info == FTS_F && fnmatch(FILE_PATTERN, basename(entry->fts_path), 0) == 0;
}

static bool probe(const char *path)
{
    CLEANUP(close_tree) FTS *tree = open_tree(path);

    for (const FTSENT *entry; tree && (entry = fts_read(tree));)
        if (is_raw_file(entry))
            return true;
    return false;
}

static int add_file(struct raw_capture *capture, const FTSENT *entry, struct error *error)
{
    char *path = entry->fts_path;

    if (capture->files.count == FILES_MAX)
        return error_set(error, -E2BIG, "too_large",
                         "%s holds more than %d raw files; import one capture's folder",
                         capture->import->path, FILES_MAX);
    if (!vector_push(&capture->files, (struct raw_file){ 0 }))
        return error_no_memory(error);

    struct raw_file *file = &capture->files.items[capture->files.count - 1];
    capture->import->progress("Surveying %s", path);
    file->folder = strndup(path, basename(path) - path);
    if (!file->folder)
        return error_no_memory(error);

    int r = entry->fts_info == FTS_D ? marks_describe(file, path, error)
                                     : raw_file_describe(file, path, error);
    r = r ?: raw_file_survey(file, error);
    if (r >= 0 && file->first_ns != UNKNOWN) {
        capture->first_ns = MIN(capture->first_ns, file->first_ns);
        capture->last_ns = MAX(capture->last_ns, file->last_ns);
    }
    return r;
}

static int find_files(struct raw_capture *capture, struct error *error)
{
    CLEANUP(close_tree) FTS *tree = open_tree(capture->import->path);
    int r = tree ? 0 : error_no_memory(error);

    for (const FTSENT *entry; r >= 0 && (entry = fts_read(tree));)
        if (entry->fts_info == FTS_DNR)
            r = error_set(error, -entry->fts_errno, "cannot_read", "cannot read %s: %s",
                          entry->fts_path, strerror(entry->fts_errno));
        else if (is_raw_file(entry))
            r = add_file(capture, entry, error);
    if (r >= 0 && capture->first_ns > capture->last_ns)
        return error_set(error, -ENODATA, "empty_capture",
                         "the raw files in %s hold no event; take their -wal files along, if "
                         "they had any",
                         capture->import->path);
    return r;
}

/* Old captures name no parents. There, a parent is an older process with a file in its folder. */
static bool may_be_parent(const struct raw_file *other, const struct raw_file *file)
{
    return other != file && text_equal(other->host, file->host) &&
           (file->parent_pid ? other->pid == file->parent_pid
                             : other->pid < file->pid && text_equal(other->folder, file->folder));
}

static bool ran_at_once(const struct raw_file *a, const struct raw_file *b)
{
    return a->first_ns != UNKNOWN && b->first_ns != UNKNOWN && a->first_ns <= b->last_ns &&
           b->first_ns <= a->last_ns;
}

/* A pid recurs in another container, and after a restart. */
static int closeness(const struct raw_file *a, const struct raw_file *b)
{
    return 2 * text_equal(a->folder, b->folder) + ran_at_once(a, b);
}

/* The latest to start of the servers that it may belong to; with no server, the oldest process. */
static bool is_likelier(const struct raw_file *a, const struct raw_file *b,
                        const struct raw_file *file)
{
    if (a->pid == b->pid)
        return closeness(a, file) > closeness(b, file);
    if (a->takes_requests != b->takes_requests)
        return a->takes_requests;
    return a->takes_requests == (a->pid > b->pid);
}

static struct raw_file *find_parent(struct raw_capture *capture, struct raw_file *file)
{
    struct raw_file *best = NULL;

    VECTOR_FOREACH (other, &capture->files)
        if (may_be_parent(other, file) && (!best || is_likelier(other, best, file)))
            best = other;
    return best && best->takes_requests && file->takes_requests ? NULL : best;
}

static struct raw_file *find_server(struct raw_capture *capture, struct raw_file *file)
{
    enum {
        GENERATIONS_MAX = 8
    };
    struct raw_file *ancestor = file;

    for (int i = 0; i < GENERATIONS_MAX; i++) {
        struct raw_file *parent = find_parent(capture, ancestor);

        if (!parent)
            return ancestor;
        ancestor = parent;
    }
    return file; /* its parents go round in a circle */
}

/* Servers with one host name and pid are one engine's captures, unless they ran at once. */
static void number_server(struct raw_capture *capture, struct raw_file *server)
{
    for (const struct raw_file *other = capture->files.items; other < server; other++)
        if (other->pid == server->pid && text_equal(other->host, server->host) &&
            ran_at_once(other, server))
            server->copy = MAX(server->copy, other->copy + 1);
}

static int add_source(struct raw_capture *capture, struct raw_file *file, struct error *error)
{
    struct sources *sources = &capture->recording->sources;
    char text[128];
    const char *key;
    json_t *value;

    file->recording = capture->recording;
    file->server = find_server(capture, file);
    file->source = sources_add(sources, file->pid, capture->first_ns);
    if (!file->source)
        return error_no_memory(error);

    snprintf(text, sizeof(text), "%d", file->server->pid);
    if (file->server->copy)
        text_append(text, sizeof(text), "#", "%d", file->server->copy + 1);
    source_set_fact(sources, file->source, "instance", file->host);
    source_set_fact(sources, file->source, "instance_id", text);
    if (file->server != file && file->parent_pid)
        source_set_fact(sources, file->source, "role", "worker");
    json_object_foreach (file->meta, key, value) {
        AUTO_FREE char *setting = text_format("setting.%s", key);

        if (setting && json_is_string(value) && !text_equal(key, "ppid"))
            source_set_fact(sources, file->source, setting, json_string_value(value));
    }
    return 0;
}

static struct raw_file *find_earliest(struct raw_capture *capture, const struct raw_file *server)
{
    struct raw_file *earliest = NULL;

    VECTOR_FOREACH (file, &capture->files)
        if (file->server == server && file->has_event &&
            (!earliest || file->event.end_ns < earliest->event.end_ns))
            earliest = file;
    return earliest;
}

static int play_event(struct raw_capture *capture, struct translator *translator,
                      struct raw_file *file, struct error *error)
{
    struct receipt *receipt = &file->source->receipt;

    receipt->produced++;
    if (!file->event.end_ns) {
        receipt->dropped[DROP_MALFORMED]++;
    } else if (strnlen(file->event.text, MINDIE_TEXT_MAX) == MINDIE_TEXT_MAX) {
        receipt->dropped[AGENT_DROP_TOO_LARGE]++;
    } else {
        receipt->stored++;
        translator_feed(translator, &file->event);
    }
    if (++capture->events % EVENTS_PER_COMMIT)
        return 0;
    capture->import->progress("%lld events", (long long)capture->events);
    return recording_commit(capture->recording, 0, error);
}

DEFINE_AUTO(translator)

/* Its processes share one translator, in which the workers find the server's links. */
static int play_engine(struct raw_capture *capture, const struct raw_file *server,
                       struct error *error)
{
    AUTO(translator) translator = translator_new(&raw_file_sink, NULL);
    int64_t kv_blocks = facts_number(server->meta, MINDIE_KV_BLOCKS_KEY);
    int r = translator ? 0 : error_no_memory(error);

    if (r >= 0 && kv_blocks != UNKNOWN)
        translator_set_kv_blocks(translator, kv_blocks);
    VECTOR_FOREACH (file, &capture->files)
        if (r >= 0 && file->server == server)
            r = raw_file_step(file, error);
    for (struct raw_file *file; r >= 0 && (file = find_earliest(capture, server));)
        r = play_event(capture, translator, file, error) ?: raw_file_step(file, error);
    if (r >= 0)
        translator_finish(translator, capture->last_ns);
    requests_retire_all(capture->recording->requests);
    return r;
}

static int run(const struct import *import, struct error *error)
{
    CLEANUP(capture_clear) struct raw_capture capture = { import, .first_ns = INT64_MAX };
    int r = find_files(&capture, error);

    r = r ?: import_begin(&capture.recording, import, FORMAT_NAME, capture.first_ns, error);
    VECTOR_FOREACH (file, &capture.files)
        number_server(&capture, file);
    VECTOR_FOREACH (file, &capture.files)
        r = r ?: add_source(&capture, file, error);
    VECTOR_FOREACH (file, &capture.files)
        if (r >= 0 && file->server == file)
            r = play_engine(&capture, file, error);
    if (r < 0)
        return r;

    writer_warn(capture.recording->writer, "imported",
                "msServiceProfiler does not count the events that it loses, so this receipt covers "
                "only what is in its files");
    return import_finish(capture.recording, capture.last_ns - capture.first_ns, error);
}

const struct importer importer_service_profiler = {
    .name = FORMAT_NAME,
    .looks_for = FILE_PATTERN,
    .probe = probe,
    .run = run,
};
