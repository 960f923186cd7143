#include "session/record/recording.h"

#include "proto/clock.h"

/* For how long a step's batch may be on its way. */
#define BATCH_PATIENCE_NS (10 * NS_PER_S)

void recording_free(struct recording *recording)
{
    if (!recording)
        return;
    kernels_clear(&recording->kernels);
    samples_clear(&recording->samples);
    stacks_clear(&recording->stacks);
    spans_clear(&recording->spans);
    batch_finder_free(recording->finder);
    batches_clear(&recording->batches);
    requests_free(recording->requests);
    sources_clear(&recording->sources);
    writer_free(recording->writer);
    free(recording);
}

static void store_description(struct writer *writer, const struct start *start)
{
    writer_put(writer, "UPDATE session SET name = ?, sample_hz = ?, level = ?", TEXT(start->name),
               INTEGER(start->sample_hz ?: UNKNOWN),
               TEXT(start->operators.level ? "operator"
                    : start->kernels       ? "kernel"
                                           : "service"));
    for (size_t i = 0; i < start->label_count; i++)
        writer_put(writer, "INSERT INTO labels VALUES (?, ?)", TEXT(start->labels[i].key),
                   TEXT(start->labels[i].value));
}

int recording_new(struct recording **ret, const char *path, const char *id,
                  const struct start *start, struct error *error)
{
    AUTO(recording) recording = calloc(1, sizeof(*recording));

    if (!recording)
        return error_no_memory(error);

    int r = writer_new(&recording->writer, path, id, error);
    if (r < 0)
        return r;

    struct writer *writer = recording->writer;
    recording->sources.writer = recording->spans.writer = recording->samples.writer = writer;
    recording->requests = requests_new(&recording->sources);
    recording->finder = batch_finder_new(writer_database(writer));
    if (!recording->requests || !recording->finder)
        return error_no_memory(error);
    recording->batches = (struct batches){ .writer = writer, .requests = recording->requests };
    recording->takes_kernels = start->kernels;
    recording->kernels = (struct kernels){ .tables.kinds.writer = writer, .closed_ns = UNKNOWN };
    stacks_init(&recording->stacks, &recording->spans, start->stack_hz);
    store_description(writer, start);
    recording_set_host_fact(recording, "npuprof_version", NPUPROF_VERSION);

    *ret = TAKE(recording);
    return 0;
}

void recording_open(struct recording *recording, int64_t origin_ns, int64_t unix_ns)
{
    recording->is_open = true;
    recording->origin_ns = origin_ns;
    writer_put(recording->writer, "UPDATE session SET origin_ns = ?", INTEGER(unix_ns));
    writer_put(recording->writer, "INSERT INTO monotonic_origin VALUES (?)", INTEGER(origin_ns));
    VECTOR_FOREACH (source, &recording->sources.all)
        (*source)->is_dirty = true; /* their times are relative to it */
}

void recording_set_host_fact(struct recording *recording, const char *key, const char *value)
{
    writer_put(recording->writer, "REPLACE INTO host_facts VALUES (?, ?)", TEXT(key), TEXT(value));
}

static void flush_sources(struct recording *recording)
{
    sources_flush(&recording->sources, recording->is_open ? recording->origin_ns : INT64_MAX);
}

static void tie_steps(struct recording *recording, int64_t duration_ns)
{
    VECTOR_FOREACH (source, &recording->sources.all)
        if ((*source)->has_steps)
            (*source)->tied_ns =
                rank_steps_tie(recording->writer, recording->finder, (*source)->row,
                               (*source)->tied_ns, duration_ns - BATCH_PATIENCE_NS);
}

int recording_commit(struct recording *recording, int64_t duration_ns, struct error *error)
{
    requests_flush(recording->requests);
    batches_flush(&recording->batches);
    stacks_flush(&recording->stacks);
    flush_sources(recording);
    tie_steps(recording, duration_ns);
    if (recording->takes_kernels) {
        kernels_write(&recording->kernels, duration_ns);
        flush_sources(recording); /* for their receipts */
    }
    writer_put(recording->writer, "UPDATE session SET duration_ns = max(?, 0)",
               INTEGER(duration_ns));

    int r = writer_commit(recording->writer, error);
    if (r >= 0)
        sources_note_commit(&recording->sources);
    return r;
}

static int seal(struct recording *recording, const char *state, const char *stop_reason,
                struct error *error)
{
    writer_put(recording->writer, "UPDATE session SET state = ?, stop_reason = ?", TEXT(state),
               TEXT(stop_reason));
    return writer_finish(recording->writer, error);
}

int recording_finish(struct recording *recording, int64_t duration_ns, const char *stop_reason,
                     struct error *error)
{
    recording->kernels.is_complete = true;
    return recording_commit(recording, duration_ns, error)
               ?: seal(recording, "complete", stop_reason, error);
}

int recording_salvage(struct recording *recording, const struct error *cause, struct error *error)
{
    writer_retreat(recording->writer);
    sources_retreat(&recording->sources);
    flush_sources(recording);
    writer_warn(recording->writer, cause->code, "the capture ended early: %s", cause->message);
    return seal(recording, "interrupted", cause->code, error);
}
