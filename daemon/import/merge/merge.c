#include <sys/param.h>

#include "base/files.h"
#include "base/text.h"
#include "import/merge/stages.h"
#include "proto/hash.h"
#include "session/warnings.h"

#define SHIFT_MAX (INT64_C(1) << 62)

static void merger_clear(struct merger *merger)
{
    VECTOR_FOREACH (part, &merger->parts) {
        json_decref(part->labels);
        json_decref(part->facts);
        vector_clear(&part->instances);
    }
    vector_clear(&merger->parts);
    vector_clear(&merger->first_token_ns);
    writer_free(merger->writer);
}

static const char *capture_of(const struct part *part)
{
    return params_text(part->labels, LABEL_CAPTURE, NULL);
}

static int read_part(struct part *part, struct error *error)
{
    struct session *session = part->session;

    if (session->nodes.count > 0)
        return error_set(error, -EINVAL, "already_merged",
                         "%s is a merged session; merge the nodes' own sessions, all at once",
                         session->path);

    int r =
        rows_pairs(session, "SELECT key, CAST(value AS TEXT) FROM labels", 0, &part->labels, error)
            ?: rows_pairs(session, "SELECT key, CAST(value AS TEXT) FROM host_facts", 0,
                          &part->facts, error);
    part->place = strtol(params_text(part->labels, LABEL_PLACE, "99999"), NULL, 10);
    return r;
}

static int compare_places(const void *a, const void *b)
{
    const struct part *left = a, *right = b;

    return ORDER(left->place, right->place) ?: ORDER(left->input, right->input);
}

static int check_pair(const struct merge *merge, const struct part *a, const struct part *b,
                      struct error *error)
{
    if (text_equal(a->session->id, b->session->id) &&
        a->session->origin_ns == b->session->origin_ns)
        return error_set(error, -EINVAL, "same_session",
                         "%s and %s are the same session, %s; give it once", a->session->path,
                         b->session->path, a->session->id);
    if (!merge->mixes_captures && capture_of(a) && capture_of(b) &&
        !text_equal(capture_of(a), capture_of(b)))
        return error_set(
            error, -EINVAL, "different_captures",
            "%s is of capture %.64s, and %s of %.64s; --mixed merges them all the same",
            a->session->path, capture_of(a), b->session->path, capture_of(b));
    return 0;
}

/* A second session under one name is NAME#2. */
static void name_part(struct part *part, json_t *taken)
{
    const char *name =
        params_text(part->labels, LABEL_NODE, params_text(part->facts, "hostname", "node"));

    snprintf(part->name, sizeof(part->name), "%.*s", FLEET_NAME_MAX, name);
    text_repair(part->name, strlen(part->name));

    size_t size = strlen(part->name);
    for (int copy = 2; json_object_get(taken, part->name); copy++)
        snprintf(part->name + size, sizeof(part->name) - size, "#%d", copy);
    json_object_set_new(taken, part->name, json_true());
}

static int gather_parts(struct merger *merger, const struct merge *merge, struct error *error)
{
    json_auto_t *names = json_object();
    int r = 0;

    for (const struct merge_input *input = merge->inputs;
         r >= 0 && input < merge->inputs + merge->count; input++)
        r = vector_push(&merger->parts, (struct part){ input, input->session })
                ? read_part(&merger->parts.items[merger->parts.count - 1], error)
                : error_no_memory(error);
    if (r < 0 || !merger->parts.items)
        return r ?: error_set(error, -EINVAL, "no_such_session", "there is no session to merge");

    vector_sort(&merger->parts, compare_places);
    VECTOR_FOREACH (part, &merger->parts) {
        for (const struct part *other = merger->parts.items; r >= 0 && other < part; other++)
            r = check_pair(merge, other, part, error);
        part->node = part - merger->parts.items + 1;
        name_part(part, names);
    }
    return r;
}

static int64_t reading_ns(const json_t *reading, const char *name)
{
    return params_integer(reading, name, 0) * NS_PER_US;
}

static bool has_same(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Moves them out of the facts. A late one counts only if the node has not rebooted since. */
static json_t *take_readings(struct part *part)
{
    static const char *const keys[] = { CLOCK_READING_PREFIX "start", CLOCK_READING_PREFIX "stop" };
    json_t *readings = json_array(), *late = part->input->late_reading;
    struct error ignored; /* a node without readings is said to be unmeasured */

    for (size_t i = 0; i < LENGTH(keys); i++) {
        json_auto_t *reading = json_loads(params_text(part->facts, keys[i], ""), 0, NULL);

        if (clock_reading_check(reading, &ignored) == 0)
            json_array_append(readings, reading);
        json_object_del(part->facts, keys[i]);
    }
    if (late && has_same(late, json_array_get(readings, 0), "clock"))
        json_array_append(readings, late);
    return readings;
}

static bool has_reference(const json_t *readings, const json_t *reference)
{
    for (size_t i = 0; i < json_array_size(readings); i++)
        if (has_same(json_array_get(readings, i), reference, "reference"))
            return true;
    return false;
}

/* The first reading against the clock that measured most nodes, or NULL. `all` has each node's. */
static const json_t *choose_reference(const json_t *all)
{
    json_auto_t *seen = json_object();
    json_t *best = NULL, *readings, *reading;
    size_t most = 0, i, j;

    json_array_foreach (all, i, readings)
        json_array_foreach (readings, j, reading) {
            const char *name = params_text(reading, "reference", "");
            size_t count = 0;

            for (size_t k = 0; !json_object_get(seen, name) && k < json_array_size(all); k++)
                count += has_reference(json_array_get(all, k), reading);
            json_object_set_new(seen, name, json_true());
            if (count > most)
                most = count, best = reading;
        }
    return best;
}

/* Onto the reference's steady clock, dated once by its wall clock. */
static int align_part(struct part *part, const json_t *readings, const json_t *reference,
                      struct error *error)
{
    int64_t date_ns =
        reading_ns(reference, "reference_unix_us") - reading_ns(reference, "reference_us");
    struct fix fixes[2];
    size_t count = 0, i;
    int64_t origin_ns;
    json_t *reading;
    int r = rows_integer(part->session, "SELECT time_ns FROM monotonic_origin", &origin_ns, error);

    json_array_foreach (readings, i, reading) {
        if (origin_ns <= 0 || count == LENGTH(fixes) || !has_same(reading, reference, "reference"))
            continue;

        int64_t time_ns = time_clamp(reading_ns(reading, "monotonic_us") - origin_ns);
        int64_t unix_ns = clamp(date_ns + reading_ns(reading, "reference_us"), 0, SHIFT_MAX);
        fixes[count++] =
            (struct fix){ time_ns, unix_ns - time_ns, reading_ns(reading, "bound_us") };
    }
    part->alignment = count ? alignment_fit(fixes, count, time_clamp(part->session->duration_ns))
                            : (struct alignment){ part->session->origin_ns, 0, UNKNOWN };
    part->alignment.shift_ns = clamp(part->alignment.shift_ns, 0, SHIFT_MAX);
    return r;
}

static int align_parts(struct merger *merger, struct error *error)
{
    json_auto_t *all = json_array();

    VECTOR_FOREACH (part, &merger->parts)
        if (json_array_append_new(all, take_readings(part)) < 0)
            return error_no_memory(error);

    const json_t *reference = choose_reference(all);
    merger->origin_ns = INT64_MAX;
    merger->is_measured = true;
    VECTOR_FOREACH (part, &merger->parts) {
        int r = align_part(part, json_array_get(all, part->node - 1), reference, error);

        if (r < 0)
            return r;
        merger->origin_ns = MIN(merger->origin_ns, part->alignment.shift_ns);
        merger->is_measured &= part->alignment.bound_ns != UNKNOWN;
    }
    VECTOR_FOREACH (part, &merger->parts)
        part->alignment.shift_ns -= merger->origin_ns;
    return 0;
}

static void put_node(struct merger *merger, const struct part *part)
{
    const struct alignment *alignment = &part->alignment;
    const struct session *session = part->session;
    int64_t offset_ns = session->origin_ns - (merger->origin_ns + alignment->shift_ns);
    const char *key;
    json_t *value;

    writer_put(
        merger->writer, "INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", INTEGER(part->node),
        TEXT(part->name), TEXT(session->id), TEXT(session->state), INTEGER(alignment->shift_ns),
        INTEGER(alignment_apply(alignment, time_clamp(session->duration_ns))),
        INTEGER(alignment->bound_ns == UNKNOWN ? UNKNOWN : offset_ns), INTEGER(alignment->bound_ns),
        REAL(alignment->rate != 0 ? -1e6 * alignment->rate : NAN));
    json_object_foreach (part->facts, key, value)
        writer_put(merger->writer, "INSERT INTO node_facts VALUES (?, ?, coalesce(?, ''))",
                   INTEGER(part->node), TEXT(key), TEXT(json_string_value(value)));
}

/* The labels and the host facts that all nodes share are the session's. */
static void put_shared(struct merger *merger)
{
    const struct part *first = merger->parts.items;
    const char *key;
    json_t *value;

    json_object_foreach (first->labels, key, value) {
        bool is_shared = !text_equal(key, LABEL_NODE) && !text_equal(key, LABEL_PLACE);

        VECTOR_FOREACH (part, &merger->parts)
            is_shared &= has_same(first->labels, part->labels, key);
        if (is_shared)
            writer_put(merger->writer, "INSERT INTO labels VALUES (?, coalesce(?, ''))", TEXT(key),
                       TEXT(json_string_value(value)));
    }
    writer_execute(merger->writer,
                   "INSERT INTO host_facts SELECT key, value FROM node_facts GROUP BY 1, 2 "
                   "HAVING count(*) = (SELECT count(*) FROM nodes)");
}

static void describe(struct merger *merger)
{
    const struct session *first = merger->parts.items[0].session;
    const char *level = "service";

    VECTOR_FOREACH (part, &merger->parts) {
        put_node(merger, part);
        if (!text_equal(level, "operator") && !text_equal(part->session->level, "service"))
            level = text_equal(part->session->level, "kernel") ? "kernel" : "operator";
    }
    put_shared(merger);
    writer_put(merger->writer,
               "UPDATE session SET name = ?, state = 'complete', level = ?, origin_ns = ?, "
               "duration_ns = (SELECT max(end_ns) FROM nodes), stop_reason = 'merge'",
               TEXT(first->name), TEXT(level), INTEGER(merger->origin_ns));
}

static void warn_of_absences(struct merger *merger, const struct merge *merge)
{
    const char *size = strchr(params_text(merger->parts.items[0].labels, LABEL_PLACE, ""), '/');
    long expected = size ? strtol(size + 1, NULL, 10) : 0;
    json_t *absence;
    size_t i;

    if (expected > (long)merger->parts.count)
        writer_warn(merger->writer, "missing_nodes",
                    "only %zu of the capture's %ld nodes are here; merge again when the others' "
                    "sessions can be had",
                    merger->parts.count, expected);
    json_array_foreach (merge->absences, i, absence)
        writer_warn(merger->writer, "missing_node", "%s", json_string_value(absence));
}

/* The capture's; otherwise one that the same sessions always give. */
static void make_id(const struct merger *merger, char *id, size_t size)
{
    const char *capture = capture_of(merger->parts.items);
    uint64_t hash = 0;

    VECTOR_FOREACH (part, &merger->parts) {
        hash += hash_bytes(0, part->session->id, strlen(part->session->id));
        if (capture && !text_equal(capture, capture_of(part) ?: ""))
            capture = NULL;
    }
    if (capture)
        snprintf(id, size, "%s", capture);
    else
        snprintf(id, size, "merged-%012jx", (uintmax_t)hash >> 16);
    text_repair(id, strlen(id));
}

/* The file is private until it is whole, so it needs no journal. */
static int create(struct merger *merger, const char *path, struct error *error)
{
    AUTO(writer) empty = NULL;
    char id[64];

    make_id(merger, id, sizeof(id));

    int r = writer_new(&empty, path, id, error) ?: writer_finish(empty, error);
    writer_free(TAKE(empty));
    return r ?: writer_amend(&merger->writer, path, error);
}

/* What many nodes say is said once, and after what the merge has to say. */
static int put_warnings(struct merger *merger, struct error *error)
{
    int r = 0;

    writer_execute(merger->writer, "CREATE TEMP TABLE all_warnings (code, message, node)");
    VECTOR_FOREACH (part, &merger->parts) {
        AUTO_STATEMENT row = NULL;

        r = r ?: session_prepare(part->session, &row, RECORDED_WARNINGS, error);
        while (r >= 0 && (r = session_step(part->session, row, error)) > 0)
            writer_put(merger->writer, "INSERT INTO all_warnings VALUES (?, ?, ?)",
                       TEXT(row_text(row, 0) ?: ""), TEXT(row_text(row, 1) ?: ""),
                       TEXT(part->name));
    }
    writer_execute(merger->writer,
                   "INSERT OR IGNORE INTO warnings SELECT code, node || iif(n > 1, printf("
                   "' and %d more', n - 1), '') || ': ' || message FROM (SELECT *, count(*) AS n, "
                   "min(rowid) AS first FROM all_warnings GROUP BY code, message) ORDER BY first");
    return r;
}

static int finish(struct merger *merger, const char *path, struct error *error)
{
    /* A batch's members are looked up by scheduler, and there are now many of those. */
    writer_execute(merger->writer,
                   "CREATE INDEX runs_by_scheduler ON batch_runs (scheduler); COMMIT");

    int r = writer_check(merger->writer, error);
    if (r >= 0 && (r = files_sync(path)) < 0)
        return error_set(error, r, "storage", "cannot write %s: %s", path, strerror(-r));
    return r;
}

int merge_run(const struct merge *merge, struct error *error)
{
    CLEANUP(merger_clear) struct merger merger = { 0 };
    int r = gather_parts(&merger, merge, error);

    r = r ?: align_parts(&merger, error);
    r = r ?: create(&merger, merge->output, error);
    if (r < 0)
        return r;

    describe(&merger);
    warn_of_absences(&merger, merge);
    r = instances_unite(&merger, error) ?: copy_parts(&merger, merge, error);
    if (r < 0)
        return r;

    remote_ranks_tie(&merger);
    merge->progress("Joining requests");
    fragments_fuse(&merger);
    legs_join(&merger);
    return put_warnings(&merger, error) ?: finish(&merger, merge->output, error);
}
