#include "import/operators/loader.h"

#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"
#include "import/operators/kernels.h"

#define FOOTPRINT_MAX (16 << 20) /* of a dictionary */
#define STEPS_MAX 1000000
#define TRACK_NAME_SIZE 256

struct named_track {
    int64_t id;
    double last_value;
};

static const char scratch_tables[] =
    "PRAGMA cache_size = -16000; PRAGMA temp.cache_size = -16000; PRAGMA temp.journal_mode = OFF;"
    "CREATE TEMP TABLE track_groups (track INTEGER PRIMARY KEY, group_id TEXT);"
    /* The parts of collectives. One without a link is a wait. */
    "CREATE TEMP TABLE tasks (track INTEGER, start_ns INTEGER, duration_ns, link, from_member,"
    "  to_member, bytes, is_main, collective INTEGER);"
    "CREATE TEMP TABLE collective_batches (profile INTEGER, start_ns INTEGER, batch,"
    "  PRIMARY KEY (profile, start_ns)) WITHOUT ROWID;"
    "CREATE TEMP TABLE vendor_steps (profile, step, computing_ns, communication_ns, overlapped_ns,"
    "  free_ns, bubble_ns, preparing_ns);"
    "CREATE TEMP TABLE kind_times (kind INTEGER PRIMARY KEY, time_ns);"
    "CREATE TEMP TABLE stretches AS SELECT * FROM step_rows LIMIT 0;"
    "CREATE TEMP VIEW unix_operators AS SELECT id, kind, track, duration_ns, step, batch,"
    "  start_ns + (SELECT origin_ns FROM session) AS start_ns FROM operator_rows;";

static const char clear_scratch_tables[] =
    "DELETE FROM track_groups; DELETE FROM tasks; DELETE FROM vendor_steps;"
    "DELETE FROM stretches";

static void find_last_ids(struct loader *loader)
{
    sqlite3_stmt *row =
        writer_query(loader->writer,
                     "SELECT (SELECT max(id) FROM profiles), (SELECT max(id) FROM operator_kinds), "
                     "(SELECT max(id) FROM operator_rows), (SELECT max(id) FROM collective_rows), "
                     "(SELECT max(id) FROM tracks), (SELECT max(id) FROM slice_labels)",
                     NULL, 0);
    __auto_type ids = &loader->last_ids;
    int64_t *columns[] = { &ids->profile,    &ids->kind,  &ids->operator_row,
                           &ids->collective, &ids->track, &ids->label };

    while (writer_next(loader->writer, row))
        for (size_t i = 0; i < LENGTH(columns); i++)
            *columns[i] = sqlite3_column_int64(row, (int)i);
}

static int64_t find_origin(struct loader *loader)
{
    sqlite3_stmt *row = writer_query(loader->writer, "SELECT origin_ns FROM session", NULL, 0);

    return writer_next(loader->writer, row) ? sqlite3_column_int64(row, 0) : 0;
}

static int observe_progress(struct input_observer *observer, int64_t bytes, struct error *error)
{
    return loader_advance((struct loader *)observer, bytes, error);
}

static void observe_warning(struct input_observer *observer, const char *code, const char *message)
{
    writer_warn(((struct loader *)observer)->writer, code, "%s", message);
}

struct loader *loader_new(const struct operator_import *import, struct writer *writer)
{
    struct loader *loader = malloc(sizeof(*loader));

    if (!loader) {
        writer_free(writer);
        return NULL;
    }
    *loader = (struct loader){
        { observe_progress, observe_warning },
        import,
        writer,
        .read_failures = spool_read_failures(),
        .labels = DICTIONARY_OF(int64_t),
        .tracks = DICTIONARY_OF(struct named_track),
        .kinds = DICTIONARY_OF(struct kernel_kind),
        .metrics = DICTIONARY_OF(struct metric_name),
    };
    writer_execute(writer, scratch_tables);
    find_last_ids(loader);
    loader->origin_ns = import->is_whole_session ? UNKNOWN : find_origin(loader);
    return loader;
}

static void forget_output(struct loader *loader)
{
    dictionary_clear(&loader->tracks);
    dictionary_clear(&loader->kinds);
    dictionary_clear(&loader->metrics);
    vector_clear(&loader->now.steps);
    vector_clear(&loader->now.batches);
    spool_clear(&loader->now.sightings);
    spool_clear(&loader->now.arrow_ends);
    spool_clear(&loader->now.origins);
    vector_clear(&loader->now.origin_pages);
}

void loader_free(struct loader *loader)
{
    if (!loader)
        return;
    forget_output(loader);
    dictionary_clear(&loader->labels);
    writer_free(loader->writer);
    free(loader);
}

void loader_begin(struct loader *loader, const struct output *output)
{
    forget_output(loader);
    writer_execute(loader->writer, clear_scratch_tables);
    loader->now = (struct output_state){
        output,
        .rank = UNKNOWN,
        .process = UNKNOWN,
        .first_operator = loader->last_ids.operator_row + 1,
        .first_collective = loader->last_ids.collective + 1,
        .first_ns = INT64_MAX,
        .first_host_ns = INT64_MAX,
    };
    for (size_t i = 0; i < DEVICES_MAX; i++)
        loader->now.device_ranks[i] = UNKNOWN;
    loader_profile(loader, UNKNOWN);
}

int loader_advance(struct loader *loader, int64_t bytes, struct error *error)
{
    const struct operator_import *import = loader->import;

    loader->bytes_read += bytes;
    if (loader->tracks.footprint > FOOTPRINT_MAX) /* here, where nothing points into it */
        dictionary_clear(&loader->tracks);

    double done = fmin((double)loader->bytes_read / (double)MAX(loader->bytes_in_all, 1), 1);
    if (import->progress && !import->progress(import->context, done))
        return error_set(error, -ECANCELED, "cancelled", "the import was cancelled");
    return writer_check(loader->writer, error) ?: spool_check(loader->read_failures, error);
}

struct profile *loader_profile(struct loader *loader, int64_t device)
{
    struct output_state *now = &loader->now;

    if (device < 0 || device >= DEVICES_MAX)
        device = UNKNOWN;
    for (struct profile *profile = now->profiles; profile < now->profiles + now->profile_count;
         profile++) {
        if (profile->device == UNKNOWN)
            profile->device = device;
        if (device == UNKNOWN || profile->device == device)
            return profile;
    }
    now->profiles[now->profile_count] =
        (struct profile){ ++loader->last_ids.profile, device, UNKNOWN, INT64_MAX, UNKNOWN };
    return &now->profiles[now->profile_count++];
}

int64_t loader_rank(const struct loader *loader, const struct profile *profile)
{
    const struct output_state *now = &loader->now;

    if (loader->import->has_rank)
        return loader->import->rank;
    if (profile->device != UNKNOWN && now->device_ranks[profile->device] != UNKNOWN)
        return now->device_ranks[profile->device];
    return now->rank != UNKNOWN ? now->rank : profile->device;
}

void loader_cover(struct loader *loader, int64_t from_ns, int64_t to_ns)
{
    loader->now.first_ns = MIN(loader->now.first_ns, from_ns);
    loader->now.last_ns = MAX(loader->now.last_ns, to_ns);
}

/* The earliest time so far is most likely where a whole session begins. */
int64_t loader_since_origin(struct loader *loader, int64_t time_ns)
{
    if (loader->origin_ns == UNKNOWN) {
        loader->origin_ns = loader->now.first_ns;
        writer_put(loader->writer, "UPDATE session SET origin_ns = ?", INTEGER(loader->origin_ns));
    }
    return is_time(time_ns) ? time_ns - loader->origin_ns : UNKNOWN;
}

void *loader_fail_for_memory(struct loader *loader)
{
    writer_fail_for_memory(loader->writer);
    return NULL;
}

static struct named_track *find_track(struct loader *loader, const struct profile *profile,
                                      const char *layer, const char *name)
{
    return dictionary_get(&loader->tracks, KEY_OF(profile->id), strview_of(layer), strview_of(name))
               ?: loader_fail_for_memory(loader);
}

void loader_name_track(struct loader *loader, int64_t id, const struct profile *profile,
                       const char *layer, const char *name)
{
    struct named_track *track = find_track(loader, profile, layer, name);

    if (track && !track->id)
        track->id = id;
    writer_put(loader->writer, "INSERT INTO tracks VALUES (?, ?, ?, coalesce(?, ''), 0)",
               INTEGER(id), INTEGER(profile->id), TEXT(layer), STORED(strview_of(name)));
}

int64_t loader_track(struct loader *loader, const struct profile *profile, const char *layer,
                     const char *format, ...)
{
    char name[TRACK_NAME_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);

    struct named_track *track = find_track(loader, profile, layer, name);
    if (track && !track->id)
        loader_name_track(loader, ++loader->last_ids.track, profile, layer, name);
    return track ? track->id : 0;
}

static int64_t store_label(struct loader *loader, struct strview name, struct strview detail)
{
    writer_put(loader->writer, "INSERT INTO slice_labels VALUES (?, coalesce(?, ''), ?)",
               INTEGER(++loader->last_ids.label), STORED(name), STORED(detail));
    return loader->last_ids.label;
}

/* When there are too many to remember, some are stored twice. */
int64_t loader_label(struct loader *loader, struct strview name, struct strview detail)
{
    if (loader->labels.footprint > FOOTPRINT_MAX)
        dictionary_clear(&loader->labels);

    int64_t *id = dictionary_get(&loader->labels, name, detail) ?: loader_fail_for_memory(loader);
    if (id && !*id)
        *id = store_label(loader, name, detail);
    return id ? *id : 0;
}

void loader_add_slice(struct loader *loader, int64_t track, int64_t label, int64_t start_ns,
                      int64_t duration_ns)
{
    writer_add(loader->writer, BULK_SLICES, INTEGER(track), INTEGER(label), INTEGER(start_ns),
               INTEGER(duration_ns));
    loader_cover(loader, start_ns, start_ns + duration_ns);
}

void loader_add_value(struct loader *loader, const struct profile *profile, const char *layer,
                      const char *name, int64_t time_ns, double value)
{
    if (!is_time(time_ns) || !isfinite(value))
        return;
    writer_add(loader->writer, BULK_TRACK_VALUES,
               INTEGER(loader_track(loader, profile, layer, "%s", name)), INTEGER(time_ns),
               REAL(value));
    loader_cover(loader, time_ns, time_ns);
}

/* Only changes are kept: CANN samples some 70 modules, and most never hold anything. */
void loader_add_memory(struct loader *loader, const struct profile *profile, struct strview owner,
                       const char *what, int64_t time_ns, double mib)
{
    char name[TRACK_NAME_SIZE];

    if (strview_is(owner, "app"))
        owner = strview_of("APP");
    if (strview_is(owner, "device"))
        owner = strview_of("Device");
    snprintf(name, sizeof(name), "%.*s/%s", STRVIEW_SHOWN(owner), what);

    struct named_track *track = find_track(loader, profile, "memory", name);
    if (!track || !isfinite(mib) || mib == track->last_value)
        return;
    track->last_value = mib;
    loader_add_value(loader, profile, "memory", name, time_ns, mib);
}

void loader_add_step(struct loader *loader, struct period step)
{
    if (step.id >= 0 && is_time(step.start_ns) && is_time(step.end_ns) &&
        loader->now.steps.count < STEPS_MAX && !vector_push(&loader->now.steps, step))
        loader_fail_for_memory(loader);
}
