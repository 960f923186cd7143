#include "cli/files/bundle.h"

#include <sys/stat.h>

#include "base/json.h"
#include "base/text.h"
#include "base/vector.h"
#include "cli/views/terminal.h"
#include "output/product.h"
#include "output/trace.h"
#include "session/rows.h"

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

static const char *trace_name(const struct bundle *bundle)
{
    static const char *const names[2][2] = {
        { "trace_view.json", "trace_view.json.gz" },
        { BUNDLE_OVERVIEW_NAME, BUNDLE_OVERVIEW_NAME ".gz" },
    };

    return names[bundle->is_overview][bundle->is_gzipped];
}

static bool is_exported(const struct product *product, struct session *session)
{
    struct error unused;
    int64_t has_stacks;

    if (product->is_of_stacks)
        return rows_integer(session, "SELECT 1 FROM stack_log", &has_stacks, &unused) == 0 &&
               has_stacks;
    return text_equal(strrchr(product->name, '.') ?: "", ".csv") &&
           (!product->is_of_operators || count_profiles(session) > 0);
}

static bool list_files(const struct bundle *bundle, files *list)
{
    bool ok = vector_push(list, (struct file){ trace_name(bundle) });

    for (const struct product *product = products; !bundle->is_overview && product->name; product++)
        if (is_exported(product, bundle->sessions[0]))
            ok = ok && vector_push(list, (struct file){ product->name, product });
    return ok;
}

/* A stamp may have come with the folder, and name anything. */
static bool is_bundle_name(const char *name)
{
    return product_find(name) || text_equal(name, BUNDLE_OVERVIEW_NAME ".gz");
}

static const char *stamp_name(const struct bundle *bundle)
{
    return bundle->is_overview ? ".npuprof-overview" : ".npuprof-export";
}

/* Without the sizes of its files, which write_files() adds. */
static json_t *make_stamp(const struct bundle *bundle)
{
    json_t *sessions = json_array();

    for (size_t i = 0; i < bundle->session_count; i++) {
        const struct session *session = bundle->sessions[i];

        json_array_append_new(sessions, json_pack("[s, s, I, I, I]", session->id, session->state,
                                                  (json_int_t)session->origin_ns,
                                                  (json_int_t)session->duration_ns,
                                                  count_profiles(bundle->sessions[i])));
    }
    return json_pack("{s:o, s:[s, O?, b, s?], s:{}}", "sessions", sessions, "options",
                     NPUPROF_VERSION, bundle->trace_params, bundle->is_gzipped, bundle->phase,
                     "sizes");
}

/* NULL if there is none. */
static json_t *read_stamp(const struct bundle *bundle)
{
    AUTO_FREE char *path = path_join(bundle->folder, stamp_name(bundle));

    return path ? json_load_file(path, 0, NULL) : NULL;
}

static bool has_same(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Negative if it is not there. */
static off_t size_of(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    struct stat status;

    return path && stat(path, &status) == 0 ? status.st_size : -1;
}

static void remove_file(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);

    if (path)
        unlink(path);
}

static bool is_up_to_date(const struct bundle *bundle, const files *list)
{
    json_auto_t *stamp = make_stamp(bundle), *earlier = read_stamp(bundle);

    VECTOR_FOREACH (file, list)
        if (size_of(bundle->folder, file->name) <= 0)
            return false;
    return has_same(stamp, earlier, "sessions") && has_same(stamp, earlier, "options");
}

/* Whether the file is as an earlier export left it. */
static bool is_ours(const struct bundle *bundle, const json_t *earlier, const char *name)
{
    const json_t *size = json_object_get(json_object_get(earlier, "sizes"), name);

    return json_is_integer(size) && json_integer_value(size) == size_of(bundle->folder, name);
}

static bool have_same_bytes(const char *left_path, const char *right_path)
{
    AUTO_FCLOSE FILE *left = fopen(left_path, "re"), *right = fopen(right_path, "re");
    char a[BUFSIZ], b[BUFSIZ];

    for (size_t size; left && right;) {
        size = fread(a, 1, sizeof(a), left);
        if (fread(b, 1, sizeof(b), right) != size || memcmp(a, b, size) != 0)
            return false;
        if (size == 0)
            return true;
    }
    return false;
}

/*
 * The files have the names of the vendor's, so one in their place may be a capture's only copy.
 * `successor` is the file that is to replace it, or NULL if that is yet to be written.
 */
static int check_place(const struct bundle *bundle, const json_t *earlier, const char *name,
                       const char *successor, struct error *error)
{
    AUTO_FREE char *path = path_join(bundle->folder, name);

    if (!path)
        return error_no_memory(error);
    if (bundle->is_forced || size_of(bundle->folder, name) <= 0 || is_ours(bundle, earlier, name) ||
        (successor && have_same_bytes(path, successor)))
        return 0;
    return error_set(error, -EEXIST, "exists",
                     "%s exists, and is not known to be npuprof's; choose another folder with -o, "
                     "or replace it with -f",
                     path);
}

int bundle_check_overview(const struct bundle *bundle, struct error *error)
{
    json_auto_t *earlier = read_stamp(bundle);

    return check_place(bundle, earlier, trace_name(bundle), NULL, error);
}

static int write_file(const struct bundle *bundle, const struct file *file, FILE *out,
                      struct error *error)
{
    json_auto_t *phase = json_pack("{s:s*}", "phase", bundle->phase);

    terminal_progress("Writing %s in %s", file->name, bundle->folder);
    if (file->table)
        return file->table->write(bundle->sessions[0], file->table->is_of_operators ? phase : NULL,
                                  out, error);
    return (bundle->is_gzipped ? trace_write_gzip : trace_write)(
        bundle->sessions, bundle->session_count, bundle->trace_params, out, error);
}

static int stage_file(const struct bundle *bundle, const struct file *file, struct staging *staging,
                      json_t *sizes, struct error *error)
{
    FILE *out;
    int r = staging_begin(staging, file->name, &out, error)
                ?: staging_end(staging, write_file(bundle, file, out, error), error);

    if (r >= 0)
        json_object_set_new(sizes, file->name,
                            json_integer(size_of(".", staging_hidden_path(staging))));
    return r;
}

/*
 * An earlier export's files that this one does not replace stay if they are of the same sessions.
 * The others, such as another session's operator tables, would pass for this one's.
 */
static void sort_leftovers(const struct bundle *bundle, const json_t *earlier, json_t *stamp,
                           json_t *stale)
{
    json_t *sizes = json_object_get(stamp, "sizes"), *size;
    const char *name;

    json_object_foreach (json_object_get(earlier, "sizes"), name, size)
        if (!json_object_get(sizes, name) && is_bundle_name(name) && is_ours(bundle, earlier, name))
            json_object_set(has_same(stamp, earlier, "sessions") ? sizes : stale, name, size);
}

static int write_files(const struct bundle *bundle, const files *list, struct staging *staging,
                       struct error *error)
{
    json_auto_t *stamp = make_stamp(bundle), *earlier = read_stamp(bundle), *stale = json_object();
    int r = stamp && stale ? 0 : error_no_memory(error);
    const char *name;
    json_t *size;
    FILE *out;

    VECTOR_FOREACH (file, list) {
        r = r ?: stage_file(bundle, file, staging, json_object_get(stamp, "sizes"), error);
        r = r ?: check_place(bundle, earlier, file->name, staging_hidden_path(staging), error);
    }
    if (r < 0)
        return r;

    sort_leftovers(bundle, earlier, stamp, stale);
    r = staging_begin(staging, stamp_name(bundle), &out, error)
            ?: staging_end(staging, json_print(stamp, out) < 0 ? error_no_memory(error) : 0, error);
    if (r < 0)
        return r;

    remove_file(bundle->folder, stamp_name(bundle)); /* it must not vouch for a mixture */
    json_object_foreach (stale, name, size)
        remove_file(bundle->folder, name);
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
        json_array_append_new(described,
                              json_pack("{s:s, s:I, s:s?}", "name", file->name, "size_bytes",
                                        (json_int_t)size_of(bundle->folder, file->name),
                                        "why_empty", why_empty));
    }
    return 0;
}

int bundle_write(const struct bundle *bundle, json_t **ret, struct error *error)
{
    AUTO(staging) own = NULL;
    AUTO_VECTOR files list = { 0 };
    json_auto_t *described = json_array();

    if (!list_files(bundle, &list))
        return error_no_memory(error);

    bool is_skipped = !bundle->is_forced && !bundle->staging && is_up_to_date(bundle, &list);
    int r = is_skipped || bundle->staging ? 0 : staging_new(&own, bundle->folder, error);
    if (r >= 0 && !is_skipped)
        r = write_files(bundle, &list, bundle->staging ?: own, error);
    if (r >= 0)
        r = describe_files(bundle, &list, described, error);
    if (r < 0)
        return r;

    *ret = json_pack("{s:o, s:b, s:O}", "folder", json_text_or_null(bundle->folder), "skipped",
                     is_skipped, "files", described);
    return *ret ? 0 : error_no_memory(error);
}
