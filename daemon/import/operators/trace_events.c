#include "import/operators/trace_events.h"

#include <sys/param.h>

#include "base/parse/json_walk.h"

struct events {
    struct trace_header *header;
    void (*take)(void *context, const struct trace_event *event);
    void *context;
    struct trace_event event;
    char texts[EVENT_FIELD_COUNT][STRVIEW_MAX];
};

struct key {
    struct strview name;
    enum event_field field;
};

#define KEY(name, field)                  \
    {                                     \
        { name, sizeof(name) - 1 }, field \
    }

static const struct key members[] = {
    KEY("ph", EVENT_PHASE), KEY("name", EVENT_NAME),    KEY("pid", EVENT_PID),
    KEY("tid", EVENT_TID),  KEY("ts", EVENT_TIME),      KEY("dur", EVENT_DURATION),
    KEY("id", EVENT_ID),    KEY("cat", EVENT_CATEGORY), { { 0 }, EVENT_FIELD_COUNT },
};

static const struct key arguments[] = {
    KEY("name", ARGUMENT_NAME),
    KEY("labels", ARGUMENT_LABELS),
    KEY("Task Type", ARGUMENT_TASK_TYPE),
    KEY("level", ARGUMENT_LEVEL),
    KEY("alg_type", ARGUMENT_ALGORITHM),
    KEY("transport type", ARGUMENT_TRANSPORT),
    KEY("link type", ARGUMENT_LINK),
    KEY("src rank", ARGUMENT_FROM),
    KEY("dst rank", ARGUMENT_TO),
    KEY("size(Byte)", ARGUMENT_BYTES),
    KEY("Total Allocated", ARGUMENT_ALLOCATED),
    KEY("Input Dims", ARGUMENT_SHAPES),
    KEY("MHz", ARGUMENT_VALUE),
    KEY("KB", ARGUMENT_VALUE),
    KEY("Read(MB/s)", ARGUMENT_VALUE),
    KEY("Write(MB/s)", ARGUMENT_VALUE),
    { { 0 }, EVENT_FIELD_COUNT },
};

static enum event_field find_field(const struct key *keys, struct strview name)
{
    while (keys->name.size && (keys->name.size != name.size || *keys->name.bytes != *name.bytes ||
                               memcmp(keys->name.bytes, name.bytes, name.size) != 0))
        keys++;
    return keys->field;
}

static void append_to_shapes(struct events *events, struct strview text)
{
    struct strview *shapes = &events->event.fields[ARGUMENT_SHAPES];
    char *bytes = events->texts[ARGUMENT_SHAPES];

    shapes->bytes = bytes;
    for (size_t i = 0; i < text.size && shapes->size < STRVIEW_MAX; i++)
        if (text.bytes[i] != '\r' && text.bytes[i] != '\n')
            bytes[shapes->size++] = text.bytes[i];
}

static void drop_last_of_shapes(struct events *events, const char *separator)
{
    struct strview *shapes = &events->event.fields[ARGUMENT_SHAPES];

    shapes->size -= strview_ends(*shapes, separator);
}

static void set_field(struct events *events, enum event_field field, struct strview value)
{
    if (field == ARGUMENT_SHAPES)
        append_to_shapes(events, value);
    else if (field != EVENT_FIELD_COUNT)
        events->event.fields[field] = (struct strview){ value.bytes, MIN(value.size, STRVIEW_MAX) };
}

/* Only an event that lies across two pieces of the input is copied. */
static void keep_fields(void *context)
{
    struct events *events = context;

    for (size_t i = 0; i < EVENT_FIELD_COUNT; i++) {
        struct strview *field = &events->event.fields[i];

        if (field->bytes)
            field->bytes = memmove(events->texts[i], field->bytes, field->size);
    }
}

static void take_of_header(struct trace_header *header, const struct json_place *place,
                           struct strview value)
{
    bool is_distributed = place->depth == 2 && strview_is(place->keys[0], "distributedInfo");

    if (strview_is(place->keys[0], "schemaVersion"))
        header->is_pytorch = true;
    else if (strview_is(place->keys[0], "baseTimeNanoseconds") && is_time(strview_fixed(value, 0)))
        header->base_ns = strview_fixed(value, 0);
    else if (is_distributed && strview_is(place->keys[1], "rank"))
        header->rank = strview_index(value);
    else if (is_distributed && strview_is(place->keys[1], "world_size"))
        header->world_size = strview_index(value);
}

/* The depth of an event: in a bare array, or under "traceEvents". 0 if `place` is elsewhere. */
static unsigned event_depth(const struct json_place *place)
{
    if (place->depth == 0)
        return 0;
    return !place->keys[0].bytes ? 1 : strview_is(place->keys[0], "traceEvents") ? 2 : 0;
}

static void take_value(void *context, const struct json_place *place, struct strview value)
{
    struct events *events = context;
    unsigned depth = event_depth(place);
    const struct strview *keys = place->keys + depth;

    if (depth == 0) {
        take_of_header(events->header, place, value);
    } else if (place->depth == depth + 1) {
        set_field(events, find_field(members, keys[0]), value);
    } else if (place->depth == depth + 2) {
        set_field(events, find_field(arguments, keys[1]), value);
    } else if (place->depth > depth && strview_is(keys[1], "Input Dims")) {
        append_to_shapes(events, value); /* PyTorch's are lists of lists */
        append_to_shapes(events, strview_of(","));
    }
}

static void end_container(void *context, const struct json_place *place)
{
    struct events *events = context;
    unsigned depth = event_depth(place);

    if (depth > 0 && place->depth == depth) {
        events->take(events->context, &events->event);
        events->event = (struct trace_event){ 0 };
    } else if (depth > 0 && place->depth >= depth + 2 &&
               strview_is(place->keys[depth + 1], "Input Dims")) {
        drop_last_of_shapes(events, place->depth == depth + 2 ? ";" : ",");
        if (place->depth > depth + 2)
            append_to_shapes(events, strview_of(";"));
    }
}

int trace_events_read(struct loader *loader, const char *path, struct trace_header *header,
                      void (*take)(void *context, const struct trace_event *event), void *context,
                      struct error *error)
{
    static const struct json_visitor visitor = { take_value, end_container, keep_fields };
    AUTO_FREE struct events *events = calloc(1, sizeof(*events));

    if (!events)
        return error_no_memory(error);
    *header = (struct trace_header){ .rank = UNKNOWN };
    events->header = header;
    events->take = take;
    events->context = context;
    return json_walk(&loader->observer, path, &visitor, events, error);
}
