/* npuprof archive: many sessions into one tree of Parquet files, DIR/TABLE/day=DATE/SESSION. */
#include "output/archive.h"

#include <ctype.h>
#include <dirent.h>

#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/files/archive_index.h"
#include "cli/files/find.h"
#include "cli/files/source.h"
#include "cli/files/staging.h"
#include "cli/verbs.h"
#include "cli/views/terminal.h"
#include "proto/hash.h"
#include "session/format.h"
#include "session/rows.h"

static const struct param options[] = {
    { "output_path", PARAM_TEXT, 1, 4096, .help = "The archive's folder" },
    { "tables", PARAM_LIST, .choices = archive_tables, .help = "Only these, and sessions" },
    { "merged", PARAM_BOOLEAN, .help = "Take merged sessions, in place of single nodes'" },
    { "force", PARAM_BOOLEAN, .help = "Write again what has been archived before" },
    { 0 },
};

enum result {
    RESULT_UNCHANGED,
    RESULT_WRITTEN,
    RESULT_RECORDING,
    RESULT_OTHER_KIND,
    RESULT_FAILED,
    RESULT_COUNT,
};

static const char *const result_names[RESULT_COUNT] = { "unchanged", "written", "recording",
                                                        "other_kind", "failed" };

struct archiving {
    const json_t *options;
    const char *folder;
    json_t *results;
    struct archive_index index;
    size_t counts[RESULT_COUNT];
};

/* One session's files. */
struct entry {
    struct archiving *job;
    struct session *session;
    json_t *parts; /* none unless it was merged */
    char day[RFC3339_SIZE], stem[ARCHIVE_STEM_SIZE];
    char stamp_name[sizeof(ARCHIVE_STAMPS) + ARCHIVE_STEM_SIZE];
    struct staging *staging;
    json_t *rows; /* by table */
};

static void entry_clear(struct entry *entry)
{
    staging_free(entry->staging);
    json_decref(entry->parts);
    json_decref(entry->rows);
}

static void job_clear(struct archiving *job)
{
    archive_index_clear(&job->index);
}

static bool is_merged(const struct entry *entry)
{
    return json_object_size(entry->parts) > 0;
}

/*
 * The id may be any text, and imported sessions may share one: the hash keeps them apart. A capture
 * that is merged again, with a late node, may start earlier and must keep its name. Returns 0 if
 * a fuller merge has its rows.
 */
static int name_entry(struct entry *entry, struct error *error)
{
    const struct session *session = entry->session;
    uint64_t hash =
        hash_bytes(is_merged(entry) ? 0 : session->origin_ns, session->id, strlen(session->id));

    snprintf(entry->stem, sizeof(entry->stem), "%.64s-%08x", session->id, (unsigned)hash);
    for (char *c = entry->stem; *c; c++)
        if (!isascii(*c) || !isalnum(*c))
            *c = c == entry->stem ? 'x' : '-';

    int r = archive_index_place(&entry->job->index, entry->parts, entry->stem, error);
    snprintf(entry->stamp_name, sizeof(entry->stamp_name), ARCHIVE_STAMPS "/%s", entry->stem);
    text_rfc3339(entry->day, session->origin_ns);
    entry->day[strcspn(entry->day, "T")] = '\0';
    return r;
}

/* A table that is there already must not fall behind the others when its session changes. */
static bool is_wanted(const struct archiving *job, const json_t *kept, const char *table)
{
    return text_equal(table, ARCHIVE_SESSIONS) || !json_object_get(job->options, "tables") ||
           params_has_item(job->options, "tables", table) ||
           json_object_get(json_object_get(kept, "rows"), table);
}

/*
 * What the files are made from. A finished session may yet gain operators' profiles, and a new
 * format changes the columns.
 */
static int make_stamp(const struct entry *entry, json_t **ret, struct error *error)
{
    int64_t profiles;
    int r = rows_integer(entry->session, "SELECT count(*) FROM profiles", &profiles, error);

    if (r < 0)
        return r;
    *ret = json_pack("[s, I, I, I, i]", entry->session->state,
                     (json_int_t)entry->session->duration_ns, (json_int_t)profiles,
                     (json_int_t)json_object_size(entry->parts), SESSION_FORMAT_VERSION);
    return *ret ? 0 : error_no_memory(error);
}

static json_t *read_stamp(const struct entry *entry)
{
    AUTO_FREE char *path = path_join(entry->job->folder, entry->stamp_name);

    return path ? json_load_file(path, 0, NULL) : NULL;
}

/* The rows of each table that an earlier run wrote from the same session. */
static json_t *recall(const struct entry *entry, const json_t *kept, const json_t *stamp)
{
    json_t *rows = json_object_get(kept, "rows");
    bool is_valid = json_is_object(rows) && json_equal(json_object_get(kept, "source"), stamp) &&
                    !params_flag(entry->job->options, "force", false);

    return is_valid ? json_copy(rows) : json_object();
}

static int begin_file(struct entry *entry, const char *name, FILE **ret, struct error *error)
{
    AUTO_FREE char *path = path_join(entry->job->folder, name);
    AUTO_FREE char *folder = path ? path_folder(path) : NULL;
    int r = entry->staging ? 0 : staging_new(&entry->staging, entry->job->folder, error);

    if (r < 0 || !folder)
        return r ?: error_no_memory(error);

    r = files_make_folders(folder, 0777);
    if (r < 0)
        return error_set(error, r, "write_failed", "cannot make %s: %s; choose another folder",
                         folder, strerror(-r));
    return staging_begin(entry->staging, name, ret, error);
}

/* The archive outlives its sessions, so a stamp must not reach the disk before its files. */
static int end_file(struct entry *entry, int r, struct error *error)
{
    r = staging_end(entry->staging, r, error);
    if (r >= 0 && (r = files_sync(staging_hidden_path(entry->staging))) < 0)
        return error_set(error, r, "write_failed", "cannot write in %s: %s", entry->job->folder,
                         strerror(-r));
    return r;
}

static int write_table(struct entry *entry, const char *table, struct error *error)
{
    AUTO_FREE char *name = text_format("%s/day=%s/%s.parquet", table, entry->day, entry->stem);
    int r = name ? archive_has_rows(entry->session, table, error) : error_no_memory(error);
    int64_t rows = 0;
    FILE *out = NULL;

    if (r > 0)
        r = begin_file(entry, name, &out, error)
                ?: end_file(entry, archive_write(entry->session, table, out, &rows, error), error);
    json_object_set_new(entry->rows, table, json_integer(rows));
    return r;
}

static void close_folder(DIR **folder)
{
    if (*folder)
        closedir(*folder);
}

/*
 * Merged again, a capture may start on another day. Its earlier file moves to where the new one is
 * about to replace it, so that its rows are never there twice, nor missing.
 */
static int retire_file(const struct entry *entry, const char *table, struct error *error)
{
    AUTO_FREE char *path = path_join(entry->job->folder, table);
    AUTO_FREE char *place = text_format("day=%s/%s.parquet", entry->day, entry->stem);

    if (!path || !place)
        return error_no_memory(error);

    CLEANUP(close_folder) DIR *days = opendir(path);
    bool has_rows = json_integer_value(json_object_get(entry->rows, table)) > 0;
    int r = days || errno == ENOENT ? 0 : -errno;

    for (struct dirent *day; r >= 0 && days && (day = readdir(days));) {
        char old[sizeof(day->d_name) + ARCHIVE_STEM_SIZE + sizeof("/.parquet")];
        int fd = dirfd(days);

        snprintf(old, sizeof(old), "%s/%s.parquet", day->d_name, entry->stem);
        if (text_after(old, "day=") && faccessat(fd, old, F_OK, 0) == 0 &&
            (has_rows ? renameat(fd, old, fd, place) : unlinkat(fd, old, 0)) < 0)
            r = -errno;
    }
    return r < 0 ? error_set(error, r, "write_failed", "cannot replace the files of %s in %s: %s",
                             entry->session->id, path, strerror(-r))
                 : 0;
}

/* Last, so that a run that is killed among the renames is made good by the next. */
static int write_stamp(struct entry *entry, json_t *stamp, struct error *error)
{
    json_auto_t *kept =
        json_pack("{s:O, s:O, s:O}", "source", stamp, "parts", entry->parts, "rows", entry->rows);
    FILE *out = NULL;
    int r = begin_file(entry, entry->stamp_name, &out, error);

    if (r < 0)
        return r;
    return end_file(entry, json_print(kept, out) < 0 ? error_no_memory(error) : 0, error);
}

static int write_entry(struct entry *entry, struct error *error)
{
    json_auto_t *stamp = NULL;
    int r = make_stamp(entry, &stamp, error);

    if (r < 0)
        return r;

    json_auto_t *kept = read_stamp(entry);
    entry->rows = recall(entry, kept, stamp);

    json_auto_t *known = json_copy(entry->rows);
    if (!known)
        return error_no_memory(error);
    for (const char *const *table = archive_tables; r >= 0 && *table; table++)
        if (is_wanted(entry->job, kept, *table) && !json_object_get(entry->rows, *table))
            r = write_table(entry, *table, error);
    if (r < 0 || json_object_size(entry->rows) == json_object_size(known))
        return r ?: RESULT_UNCHANGED;

    r = write_stamp(entry, stamp, error);
    for (const char *const *table = archive_tables; r >= 0 && is_merged(entry) && *table; table++)
        if (json_object_get(entry->rows, *table) && !json_object_get(known, *table))
            r = retire_file(entry, *table, error);
    return r ?: staging_commit(entry->staging, error) ?: RESULT_WRITTEN;
}

/* Gives an enum result. A merged session beside its parts would count each row twice. */
static int take_entry(struct entry *entry, struct error *error)
{
    int r = archive_parts_of(entry->session, &entry->parts, error);

    if (r < 0)
        return r;
    if (is_merged(entry) != params_flag(entry->job->options, "merged", false))
        return RESULT_OTHER_KIND;
    if (text_equal(entry->session->state, "recording"))
        return RESULT_RECORDING;

    r = name_entry(entry, error);
    if (r <= 0)
        return r ?: RESULT_UNCHANGED;
    r = write_entry(entry, error);
    if (r >= 0 && is_merged(entry))
        archive_index_add(&entry->job->index, entry->parts, entry->stem);
    return r;
}

static int archive_session(struct archiving *job, const char *source, json_t *result,
                           struct error *error)
{
    AUTO(session) session = NULL;
    int r = source_open(&session, source, error);

    if (r < 0)
        return r;

    CLEANUP(entry_clear) struct entry entry = { job, session };
    r = take_entry(&entry, error);
    json_object_update_new(result, json_pack("{s:s, s:O?}", "id", session->id, "rows", entry.rows));
    return r;
}

/* One bad session does not cost the others; a bad disk ends the run. */
static int archive_source(struct archiving *job, const char *source, struct error *error)
{
    json_auto_t *result = json_pack("{s:o}", "source", json_text_or_null(source));

    terminal_progress("Archiving %s", source);

    int r = archive_session(job, source, result, error);
    if (r < 0 && text_equal(error->code, "write_failed"))
        return r;
    if (r < 0) {
        terminal_error(error);
        json_object_set(result, "rows", json_null());
        json_object_set_new(result, "error", json_of_error(error));
        r = RESULT_FAILED;
    }
    job->counts[r]++;
    json_object_set_new(result, "result", json_string(result_names[r]));
    json_array_append(job->results, result);
    return 0;
}

static int archive_operand(struct archiving *job, const char *operand, struct error *error)
{
    CLEANUP(paths_clear) paths found = { 0 };

    if (!source_is_path(operand))
        return archive_source(job, operand, error);

    int r = find_sessions(&found, operand, error);
    for (size_t i = 0; r >= 0 && i < found.count; i++)
        r = archive_source(job, found.items[i], error);
    return r;
}

static void print_counts(const struct archiving *job)
{
    const size_t *counts = job->counts;

    say(stdout, "Sessions in %s: %zu written, %zu unchanged, %zu still recording, %zu failed",
        job->folder, counts[RESULT_WRITTEN], counts[RESULT_UNCHANGED], counts[RESULT_RECORDING],
        counts[RESULT_FAILED]);
    if (counts[RESULT_OTHER_KIND])
        say(stdout, "Left out: %zu %s", counts[RESULT_OTHER_KIND],
            params_flag(job->options, "merged", false)
                ? "not merged"
                : "merged; archive those with --merged, into another folder");
}

static int run(const struct invocation *call, struct error *error)
{
    json_auto_t *reply = json_pack("{s:[]}", "sessions");
    CLEANUP(job_clear)
    struct archiving job = { call->options, params_text(call->options, "output_path", NULL),
                             json_object_get(reply, "sessions") };
    int r = job.folder ? archive_index_read(&job.index, job.folder,
                                            params_flag(call->options, "merged", false), error)
                       : error_usage(error, "archive needs -o DIR");

    for (int i = 0; r >= 0 && i < call->operand_count; i++)
        r = archive_operand(&job, call->operands[i], error);
    if (r < 0)
        return r;
    if (call->wants_json)
        terminal_json(reply);
    else
        print_counts(&job);
    return job.counts[RESULT_FAILED] ? EXIT_FAILURE : 0;
}

const struct verb verb_archive = {
    .name = "archive",
    .operands = "PATH... | SESSION... -o DIR",
    .summary = "Add sessions to Parquet tables, for DuckDB, ClickHouse or Spark",
    .details = "A PATH is a session file or any folder above some. Each row has its session's id, "
               "node and labels. What has been archived before is skipped, and so is a session "
               "that is still recording.",
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .options = { options },
    .run = run,
};
