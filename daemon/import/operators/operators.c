#include "import/operators/operators.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/parse/input.h"
#include "base/text.h"
#include "import/operators/collectives.h"
#include "import/operators/concurrency.h"
#include "import/operators/kernels.h"
#include "import/operators/origins.h"
#include "import/operators/periods.h"
#include "import/operators/readers.h"
#include "import/operators/sightings.h"
#include "import/operators/steps.h"
#include "import/operators/strays.h"
#include "session/format.h"

#define LISTED_RANKS_MAX 16

struct draft {
    char *path; /* NULL once it has become the session */
    struct stat original;
};

/* A file that only adds to the operators is not worth failing for. */
struct file_pass {
    reader *read;
    enum file_kind kind;
    bool is_essential;
};

static const struct file_pass timeline_files[] = {
    { read_info, FILE_INFO },
    { read_trace, FILE_TRACE, .is_essential = true },
    { read_database_timeline, FILE_DATABASE, .is_essential = true },
    { 0 },
};

static const struct file_pass operator_files[] = {
    { read_kernels, FILE_KERNELS, .is_essential = true },
    { read_database_kernels, FILE_DATABASE, .is_essential = true },
    { read_memory, FILE_MEMORY },
    { read_steps, FILE_STEPS },
    { read_collectives, FILE_COLLECTIVES },
    { read_matrix, FILE_MATRIX },
    { read_analysis, FILE_ANALYSIS },
    { 0 },
};

static int read_files(struct loader *loader, const struct file_pass *pass, struct error *error)
{
    const struct output *output = loader->now.output;

    for (; pass->read; pass++)
        VECTOR_FOREACH (file, &output->files) {
            int r = file->kind == pass->kind ? pass->read(loader, file->path, error) : 0;

            if (r == -EBADMSG && !pass->is_essential && output->files.count > 1)
                writer_warn(loader->writer, "file_left_out", "%s", error->message);
            else if (r < 0)
                return r;
        }
    return 0;
}

static bool has_row(struct loader *loader, const char *sql, int64_t key)
{
    return writer_next(loader->writer, writer_select(loader->writer, sql, INTEGER(key)));
}

static void store_profiles(struct loader *loader)
{
    const struct output_state *now = &loader->now;

    for (size_t i = 0; i < now->profile_count; i++)
        writer_put(loader->writer, "INSERT INTO profiles VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
                   INTEGER(now->profiles[i].id), INTEGER(loader_rank(loader, &now->profiles[i])),
                   INTEGER(now->profiles[i].device), INTEGER(now->process),
                   TEXT(now->is_pytorch ? "pytorch" : now->output->format),
                   STORED(strview_of(now->level)), STORED(strview_of(now->cann_version)),
                   STORED(strview_of(now->torch_npu_version)));
}

static void warn_of_no_operators(struct loader *loader)
{
    bool has_figures =
        has_row(loader, "SELECT 1 FROM step_rows WHERE profile >= ?", loader->now.profiles[0].id);

    writer_warn(loader->writer, "no_operators", "%s holds no operators%s", loader->now.output->path,
                has_figures
                    ? "; its computing, communication and free time are the vendor's figures"
                    : "; nothing ran, the level was Level_none, or a file is missing or cut off");
}

static int load_output(struct loader *loader, const struct output *output, struct error *error)
{
    loader_begin(loader, output);
    if (output->is_raw)
        writer_warn(loader->writer, "not_parsed",
                    "%s has only CANN's export, so PyTorch's calls and steps are missing; "
                    "import it where torch_npu is installed to add them",
                    output->path);
    if (output->passed_over)
        writer_warn(loader->writer, "file_left_out",
                    "%s was left out, since a folder is read as text or as a database, not both; "
                    "if it is another capture's, import it by itself",
                    output->passed_over);

    int r = read_files(loader, timeline_files, error);
    if (r < 0)
        return r;
    origins_prepare(loader);
    periods_prepare(loader);

    r = loader_advance(loader, 0, error) ?: read_files(loader, operator_files, error);
    if (r < 0)
        return r;
    if (loader->last_ids.operator_row < loader->now.first_operator)
        sightings_add_as_kernels(loader);
    kernels_flush(loader);
    concurrency_note(loader);
    steps_compute(loader);
    collectives_finish(loader);
    strays_drop(loader);
    store_profiles(loader);
    if (loader->last_ids.operator_row < loader->now.first_operator)
        warn_of_no_operators(loader);
    return loader_advance(loader, 0, error);
}

/* The files may tell the size of the world, or that of a group; ranks have no gaps. */
static void warn_of_missing_ranks(struct loader *loader)
{
    sqlite3_stmt *row = writer_select(
        loader->writer,
        "WITH RECURSIVE world (size) AS (SELECT min(max(?1, coalesce(max(rank), 0)), 1 << 17) FROM "
        "  (SELECT rank + 1 AS rank FROM profiles WHERE rank IS NOT device OR format != 'msprof' "
        "   UNION ALL SELECT rank + 1 FROM group_members "
        "   UNION ALL SELECT to_member + 1 FROM matrix_rows)), "
        "ranks (rank) AS (SELECT 0 UNION ALL "
        "  SELECT rank + 1 FROM ranks, world WHERE rank + 1 < size), "
        "missing AS (SELECT rank FROM ranks WHERE rank NOT IN (SELECT rank FROM profiles)) "
        "SELECT (SELECT group_concat(rank, ', ') FROM (SELECT * FROM missing LIMIT ?2)), "
        "(SELECT count(*) FROM missing), size FROM world WHERE size > 1",
        INTEGER(loader->world_size), INTEGER(LISTED_RANKS_MAX));

    if (!writer_next(loader->writer, row) || sqlite3_column_int(row, 1) == 0)
        return;

    int count = sqlite3_column_int(row, 1);
    writer_warn(loader->writer, "missing_ranks",
                "%s %s%s %s missing: the job had at least %d ranks", count > 1 ? "ranks" : "rank",
                sqlite3_column_text(row, 0), count > LISTED_RANKS_MAX ? " and more" : "",
                count > 1 ? "are" : "is", sqlite3_column_int(row, 2));
}

/* As when a profiler's folder has gathered several captures. */
static void warn_of_repeated_ranks(struct loader *loader)
{
    sqlite3_stmt *row = writer_select(loader->writer,
                                      "SELECT rank, count(*) FROM profiles WHERE rank IS NOT NULL "
                                      "GROUP BY rank, device HAVING count(*) > ? LIMIT 1",
                                      INTEGER(1));

    if (writer_next(loader->writer, row))
        writer_warn(
            loader->writer, "repeated_ranks",
            "rank %d is in %d of these profiles, and the figures cover them all; to look at "
            "one capture, import only its folders",
            sqlite3_column_int(row, 0), sqlite3_column_int(row, 1));
}

static int load_outputs(struct loader *loader, const struct outputs *outputs, struct error *error)
{
    int64_t first_ns = INT64_MAX, last_ns = 0, first_profile = loader->last_ids.profile + 1;

    VECTOR_FOREACH (output, &outputs->all)
        VECTOR_FOREACH (file, &output->files)
            loader->bytes_in_all += file->size;
    VECTOR_FOREACH (output, &outputs->all) {
        if (output_check(output, error) < 0) {
            writer_warn(loader->writer, error->code, "left out: %s", error->message);
            continue;
        }

        int r = load_output(loader, output, error);
        if (r < 0)
            return r;
        first_ns = MIN(first_ns, loader->now.first_ns);
        last_ns = MAX(last_ns, loader->now.last_ns);
    }

    writer_execute(loader->writer, "UPDATE session SET level = 'operator'");
    if (!loader->import->is_whole_session)
        return 0;
    if (first_ns > last_ns && !has_row(loader,
                                       "SELECT 1 FROM step_rows WHERE profile >= ?1 UNION "
                                       "SELECT 1 FROM matrix_rows",
                                       first_profile))
        return error_bad_file(error, "%s holds no operators, and no other event of a profiler",
                              loader->import->path);
    if (first_ns <= last_ns)
        writer_put(loader->writer, "UPDATE session SET origin_ns = ?, duration_ns = ?",
                   INTEGER(first_ns), INTEGER(last_ns - first_ns));
    strays_warn_of_gap(loader, last_ns - first_ns);
    warn_of_missing_ranks(loader);
    warn_of_repeated_ranks(loader);
    return 0;
}

/* Fails unless at least one can be imported. */
static int find_outputs(struct outputs *outputs, const char *path, struct error *error)
{
    int r = outputs_find(outputs, path, error);

    if (r < 0)
        return r;
    if (outputs->all.count == 0)
        return error_set(error, -ENOENT, "nothing_to_import", "%s holds no operator profile", path);
    VECTOR_FOREACH (output, &outputs->all)
        if (output_check(output, error) == 0)
            return 0;
    return output_check(outputs->all.items, error);
}

static void draft_clear(struct draft *draft)
{
    if (draft->path)
        unlink(draft->path);
    free(draft->path);
}

static int draft_begin(struct draft *draft, const char *session, struct error *error)
{
    AUTO_CLOSE int in = open(session, O_RDONLY | O_CLOEXEC);

    if (in < 0 || fstat(in, &draft->original) < 0)
        return error_set(error, -EIO, "no_such_session", "cannot open %s: %m", session);
    if (writer_is_unfinished(session))
        return error_set(error, -EBUSY, "storage", "%s is still being written or read", session);
    draft->path = text_format("%s" SESSION_DRAFT_SUFFIX, session);
    if (!draft->path)
        return error_no_memory(error);

    int r = files_copy(in, draft->original.st_size, draft->path, draft->original.st_mode & 0666);
    return r < 0 ? error_cannot_write(error, r, draft->path) : 0;
}

/* A session that was deleted meanwhile stays deleted. */
static int draft_commit(struct draft *draft, const char *session, struct error *error)
{
    int r = files_sync(draft->path);
    struct stat status;

    if (r < 0)
        return error_cannot_write(error, r, draft->path);
    if (stat(session, &status) < 0 || status.st_ino != draft->original.st_ino)
        return error_set(error, -ESTALE, "no_such_session", "%s went away during the import",
                         session);
    if (rename(draft->path, session) < 0)
        return error_cannot_write(error, -errno, session);
    files_sync(dirname(draft->path));
    free(TAKE(draft->path));
    return 0;
}

/* Only now is it known when the window of a whole session opened. */
static void rebase_times(struct loader *loader, const struct row_ids *before)
{
#define ORIGIN "(SELECT origin_ns FROM session)"
    const struct {
        const char *sql;
        int64_t after;
    } updates[] = {
        { "UPDATE collective_rows SET start_ns = start_ns - " ORIGIN " WHERE id > ?",
          before->collective },
        { "UPDATE step_rows SET start_ns = start_ns - " ORIGIN " WHERE profile > ?",
          before->profile },
        { "UPDATE tracks SET offset_ns = -" ORIGIN " WHERE id > ?", before->track },
        { "UPDATE track_values SET time_ns = time_ns - " ORIGIN " WHERE track > ?", before->track },
    };

    writer_flush(loader->writer);
    for (size_t i = 0; i < LENGTH(updates); i++)
        writer_put(loader->writer, updates[i].sql, INTEGER(updates[i].after));
    writer_put(loader->writer,
               "UPDATE operator_rows SET start_ns = start_ns + (?2 - " ORIGIN "), "
               "launch_ns = launch_ns + (?2 - " ORIGIN "), call_ns = call_ns + (?2 - " ORIGIN ") "
               "WHERE ?2 != " ORIGIN " AND id > ?1",
               INTEGER(before->operator_row), INTEGER(loader->origin_ns));
}

static int write_draft(const struct operator_import *import, const char *path,
                       const struct outputs *outputs, struct error *error)
{
    struct writer *writer;
    int r = writer_amend(&writer, path, error);

    if (r < 0)
        return r;

    AUTO(loader) loader = loader_new(import, writer);
    if (!loader)
        return error_no_memory(error);

    struct row_ids before = loader->last_ids;
    r = load_outputs(loader, outputs, error);
    if (r < 0)
        return r;
    rebase_times(loader, &before);
    writer_execute(writer, "COMMIT");
    return loader_advance(loader, loader->bytes_in_all, error);
}

int operators_import(const struct operator_import *import, struct error *error)
{
    CLEANUP(outputs_clear) struct outputs outputs = { 0 };
    CLEANUP(draft_clear) struct draft draft = { 0 };

    int r = find_outputs(&outputs, import->path, error);
    r = r ?: draft_begin(&draft, import->session, error);
    r = r ?: write_draft(import, draft.path, &outputs, error);
    return r ?: draft_commit(&draft, import->session, error);
}
