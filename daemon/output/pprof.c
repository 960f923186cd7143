/*
 * The message Profile of github.com/google/pprof's proto/profile.proto. Repeated fields may come in
 * any order, so it is streamed, and a string goes into the table just before its first use.
 */
#include "analysis/hotspots/selection.h"
#include "output/stack_files.h"
#include "output/stream.h"
#include "output/thrift.h"

// clang-format off
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION,
       PROFILE_STRING, PROFILE_TIME = 9, PROFILE_DURATION };
enum { VALUE_TYPE = 1, VALUE_UNIT };
enum { SAMPLE_LOCATION = 1, SAMPLE_VALUE, SAMPLE_LABEL };
enum { LABEL_KEY = 1, LABEL_TEXT };
enum { MAPPING_ID = 1, MAPPING_HAS_FUNCTIONS = 7, MAPPING_HAS_FILES, MAPPING_HAS_LINES };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_LINE = 4 };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_FILE = 4 };
enum { WIRE_VARINT = 0, WIRE_BYTES = 2 };
// clang-format on

#define ONLY_MAPPING 1

struct pprof {
    const struct call_tree *tree;
    struct stream *stream;
    json_t *strings; /* the index of each */
    bool has_failed; /* for memory */
};

static void put_number(struct bytes *message, int field, uint64_t value)
{
    bytes_varint(message, field << 3 | WIRE_VARINT);
    bytes_varint(message, value);
}

/* Frees `inner`. */
static void put_bytes(struct bytes *message, int field, struct bytes *inner)
{
    bytes_varint(message, field << 3 | WIRE_BYTES);
    bytes_varint(message, inner->count);
    bytes_append(message, inner);
    vector_clear(inner);
}

/* Frees `bytes`. */
static void emit(struct pprof *pprof, struct bytes *bytes)
{
    pprof->has_failed |= bytes->has_failed;
    if (!bytes->has_failed)
        stream_write(pprof->stream, (char *)bytes->items, bytes->count);
    vector_clear(bytes);
}

/* A field of the profile itself. Frees `inner`. */
static void emit_field(struct pprof *pprof, int field, struct bytes *inner)
{
    struct bytes whole = { 0 };

    put_bytes(&whole, field, inner);
    emit(pprof, &whole);
}

static uint64_t intern(struct pprof *pprof, const char *text)
{
    const json_t *known = json_object_get(pprof->strings, text);
    json_int_t index =
        known ? json_integer_value(known) : (json_int_t)json_object_size(pprof->strings);
    struct bytes bytes = { 0 };

    if (!known) {
        pprof->has_failed |=
            json_object_set_new_nocheck(pprof->strings, text, json_integer(index)) < 0;
        bytes_add(&bytes, text, strlen(text));
        emit_field(pprof, PROFILE_STRING, &bytes);
    }
    return (uint64_t)index;
}

static void emit_sample_type(struct pprof *pprof, const char *type, const char *unit)
{
    struct bytes message = { 0 };

    put_number(&message, VALUE_TYPE, intern(pprof, type));
    put_number(&message, VALUE_UNIT, intern(pprof, unit));
    emit_field(pprof, PROFILE_SAMPLE_TYPE, &message);
}

/* The mapping tells a viewer not to look for a program's symbols. */
static void emit_header(struct pprof *pprof, const struct session *session, struct range range)
{
    struct bytes times = { 0 }, mapping = { 0 };

    intern(pprof, "");
    emit_sample_type(pprof, "samples", "count");
    emit_sample_type(pprof, "wall", "nanoseconds");
    put_number(&times, PROFILE_TIME, (uint64_t)session->origin_ns + (uint64_t)range.from_ns);
    put_number(&times, PROFILE_DURATION, range.to_ns - range.from_ns);
    emit(pprof, &times);
    put_number(&mapping, MAPPING_ID, ONLY_MAPPING);
    for (int field = MAPPING_HAS_FUNCTIONS; field <= MAPPING_HAS_LINES; field++)
        put_number(&mapping, field, true);
    emit_field(pprof, PROFILE_MAPPING, &mapping);
}

/* An id is an index plus one. */
static void emit_code(struct pprof *pprof)
{
    const struct call_tree *tree = pprof->tree;

    VECTOR_FOREACH (function, &tree->functions) {
        struct bytes message = { 0 };

        put_number(&message, FUNCTION_ID, function - tree->functions.items + 1);
        put_number(&message, FUNCTION_NAME, intern(pprof, function->qualified_name));
        put_number(&message, FUNCTION_FILE, intern(pprof, function->file));
        emit_field(pprof, PROFILE_FUNCTION, &message);
    }
    VECTOR_FOREACH (frame, &tree->frames) {
        struct bytes location = { 0 }, line = { 0 };

        put_number(&line, LINE_FUNCTION, frame->function + 1);
        put_number(&line, LINE_NUMBER, count_or_zero(frame->line));
        put_number(&location, LOCATION_ID, frame - tree->frames.items + 1);
        put_number(&location, LOCATION_MAPPING, ONLY_MAPPING);
        put_bytes(&location, LOCATION_LINE, &line);
        emit_field(pprof, PROFILE_LOCATION, &location);
    }
}

/* Unless `text` is NULL. */
static void put_label(struct pprof *pprof, struct bytes *sample, const char *key, const char *text)
{
    struct bytes label = { 0 };

    if (!text)
        return;
    put_number(&label, LABEL_KEY, intern(pprof, key));
    put_number(&label, LABEL_TEXT, intern(pprof, text));
    put_bytes(sample, SAMPLE_LABEL, &label);
}

static bool emit_process(void *context, const struct selected_process *selected)
{
    struct pprof *pprof = context;
    const struct engine_process *process = selected->process;
    char rank[16];

    snprintf(rank, sizeof(rank), "%d", process->rank);
    VECTOR_FOREACH (entry, &selected->profile->entries) {
        struct bytes sample = { 0 }, locations = { 0 };

        CALLERS_FOREACH (call, pprof->tree, entry->kind->call)
            bytes_varint(&locations, pprof->tree->calls.items[call].frame + 1);
        put_bytes(&sample, SAMPLE_LOCATION, &locations);
        put_number(&sample, SAMPLE_VALUE, entry->samples);
        put_number(&sample, SAMPLE_VALUE, (uint64_t)entry->time_ns);
        put_label(pprof, &sample, "instance", selected->instance);
        put_label(pprof, &sample, "node", process->node_name);
        put_label(pprof, &sample, "role", selected->role);
        put_label(pprof, &sample, "rank", process->rank >= 0 ? rank : NULL);
        put_label(pprof, &sample, "state", thread_state_names[entry->kind->state]);
        put_label(pprof, &sample, "span", entry->kind->span);
        emit_field(pprof, PROFILE_SAMPLE, &sample);
    }
    return !pprof->has_failed;
}

int pprof_write(struct session *session, const json_t *params, FILE *out, struct error *error)
{
    AUTO(selection) selection = NULL;
    AUTO(stream) stream = NULL;
    json_auto_t *strings = json_object();
    int r = selection_new(&selection, session, params, error);

    if (r >= 0)
        r = stream_new(&stream, out, STREAM_GZIP, error);
    if (r < 0)
        return r;

    struct pprof pprof = { &selection_stacks(selection)->tree, stream, strings };
    emit_header(&pprof, session, selection_range(selection));
    r = selection_scan(selection, emit_process, &pprof, error);
    if (r < 0)
        return r;
    emit_code(&pprof);
    return pprof.has_failed ? error_no_memory(error) : stream_finish(stream, error);
}
