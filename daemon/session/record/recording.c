#include "session/record/recording.h"

#include "base/params.h"

void recording_free(struct recording *recording)
{
    if (!recording)
        return;
    samples_clear(&recording->samples);
    spans_clear(&recording->spans);
    batches_clear(&recording->batches);
    requests_free(recording->requests);
    sources_clear(&recording->sources);
    writer_free(recording->writer);
    free(recording);
}

static void store_description(struct writer *writer, const json_t *params)
{
    json_t *labels = json_object_get(params, "labels"), *value;
    const char *key;

    writer_put(writer,
               "UPDATE session SET name = ?, sample_hz = ?, "
               "level = iif(? = 'service', 'service', 'operator')",
               TEXT(params_text(params, "name", NULL)),
               INTEGER(params_integer(params, "sample_hz", UNKNOWN)),
               TEXT(params_text(params, "level", "service")));
    json_object_foreach (labels, key, value)
        writer_put(writer, "INSERT INTO labels VALUES (?, ?)", TEXT(key),
                   TEXT(json_string_value(value)));
}

int recording_new(struct recording **ret, const char *path, const char *id, const json_t *params,
                  struct error *error)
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
    if (!recording->requests)
        return error_no_memory(error);
    recording->batches = (struct batches){ .writer = writer, .requests = recording->requests };
    store_description(writer, params);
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

int recording_commit(struct recording *recording, int64_t duration_ns, struct error *error)
{
    requests_flush(recording->requests);
    batches_flush(&recording->batches);
    flush_sources(recording);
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
