#include "cli/files/bundle.h"

#include <sys/stat.h>

#include "analysis/rows.h"
#include "base/json.h"
#include "base/text.h"
#include "base/vector.h"
#include "cli/files/staging.h"
#include "cli/views/terminal.h"
#include "export/product.h"
#include "export/trace.h"

struct file {
    const char *name;
    const struct product *table; /* NULL for the trace */
};

typedef VECTOR(struct file) files;

/* A finished session may yet gain some. If it is damaged, writing its files will say so. */
static json_int_t count_profiles(struct session *session)
{
    struct error unused;
    int64_t count;

    rows_integer(session, "SELECT count(*) FROM profiles", &count, &unused);
    return count;
}

static bool list_files(const struct bundle *bundle, files *list)
{
    static const char *const traces[2][2] = {
        { "trace_view.json", "trace_view.json.gz" },
        { "overview_trace_view.json", "overview_trace_view.json.gz" },
    };
    bool ok = vector_push(list, (struct file){ traces[bundle->is_overview][bundle->is_gzipped] });

    for (const struct product *product = products; !bundle->is_overview && product->name; product++)
        if (text_equal(strrchr(product->name, '.') ?: "", ".csv") &&
            (!product->is_of_operators || count_profiles(bundle->sessions[0]) > 0))
            ok = ok && vector_push(list, (struct file){ product->name, product });
    return ok;
}

static const char *stamp_name(const struct bundle *bundle)
{
    return bundle->is_overview ? ".npuprof-overview" : ".npuprof-export";
}

static char *make_stamp(const struct bundle *bundle)
{
    json_auto_t *stamp =
        json_pack("[s, O, b]", NPUPROF_VERSION, bundle->trace_params, bundle->is_gzipped);

    for (size_t i = 0; i < bundle->session_count; i++) {
        const struct session *session = bundle->sessions[i];

        json_array_append_new(stamp, json_pack("[s, s, I, I, I]", session->id, session->state,
                                               (json_int_t)session->origin_ns,
                                               (json_int_t)session->duration_ns,
                                               count_profiles(bundle->sessions[i])));
    }
    return json_dumps(stamp, JSON_SORT_KEYS);
}

/* Negative if it is not there. */
static off_t size_of(const struct bundle *bundle, const char *name)
{
    AUTO_FREE char *path = path_join(bundle->folder, name);
    struct stat status;

    return path && stat(path, &status) == 0 ? status.st_size : -1;
}

static bool is_up_to_date(const struct bundle *bundle, const files *list, const char *stamp)
{
    AUTO_FREE char *path = path_join(bundle->folder, stamp_name(bundle));
    AUTO_FREE char *found = calloc(1, strlen(stamp) + 2);

    VECTOR_FOREACH (file, list)
        if (size_of(bundle, file->name) <= 0)
            return false;
    if (!path || !found || size_of(bundle, stamp_name(bundle)) <= 0)
        return false;

    AUTO_FCLOSE FILE *in = fopen(path, "re");
    return in && fread(found, 1, strlen(stamp) + 1, in) > 0 && text_equal(found, stamp);
}

static int write_file(const struct bundle *bundle, const struct file *file, FILE *out,
                      struct error *error)
{
    terminal_progress("Writing %s in %s", file->name, bundle->folder);
    if (file->table)
        return file->table->write(bundle->sessions[0], NULL, out, error);
    return (bundle->is_gzipped ? trace_write_gzip : trace_write)(
        bundle->sessions, bundle->session_count, bundle->trace_params, out, error);
}

static int write_files(const struct bundle *bundle, const files *list, const char *stamp,
                       struct error *error)
{
    AUTO_FREE char *stamp_path = path_join(bundle->folder, stamp_name(bundle));
    AUTO(staging) staging = NULL;
    FILE *out;
    int r = stamp_path ? staging_new(&staging, bundle->folder, error) : error_no_memory(error);

    VECTOR_FOREACH (file, list) {
        if (r >= 0)
            r = staging_begin(staging, file->name, &out, error);
        if (r >= 0)
            r = staging_end(staging, write_file(bundle, file, out, error), error);
    }
    if (r >= 0)
        r = staging_begin(staging, stamp_name(bundle), &out, error);
    if (r >= 0)
        r = staging_end(staging, fputs(stamp, out), error);
    if (r < 0)
        return r;

    unlink(stamp_path); /* it must not vouch for a mixture of old files and new */
    return staging_commit(staging, error);
}

static int describe_files(const struct bundle *bundle, const files *list, json_t *described,
                          struct error *error)
{
    VECTOR_FOREACH (file, list) {
        const char *why_empty = NULL;
        int r = file->table ? product_why_empty(file->table, bundle->sessions[0], &why_empty, error)
                            : 0;

        if (r < 0)
            return r;
        json_array_append_new(
            described, json_pack("{s:s, s:I, s:s?}", "name", file->name, "size_bytes",
                                 (json_int_t)size_of(bundle, file->name), "why_empty", why_empty));
    }
    return 0;
}

int bundle_write(const struct bundle *bundle, json_t **ret, struct error *error)
{
    AUTO_FREE char *stamp = make_stamp(bundle);
    AUTO_VECTOR files list = { 0 };
    json_auto_t *described = json_array();

    if (!stamp || !list_files(bundle, &list))
        return error_no_memory(error);

    bool is_skipped = !bundle->is_forced && is_up_to_date(bundle, &list, stamp);
    int r = is_skipped ? 0 : write_files(bundle, &list, stamp, error);
    if (r >= 0)
        r = describe_files(bundle, &list, described, error);
    if (r < 0)
        return r;

    *ret = json_pack("{s:o, s:b, s:O}", "folder", json_text_or_null(bundle->folder), "skipped",
                     is_skipped, "files", described);
    return *ret ? 0 : error_no_memory(error);
}
