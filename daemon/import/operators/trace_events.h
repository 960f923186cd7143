/* A trace in Chrome's JSON format, event by event, with the members that profilers use. */
#pragma once

#include "import/operators/loader.h"

enum event_field {
    EVENT_PHASE,
    EVENT_NAME,
    EVENT_CATEGORY,
    EVENT_PID,
    EVENT_TID,
    EVENT_TIME,
    EVENT_DURATION,
    EVENT_ID,
    /* From its arguments. */
    ARGUMENT_NAME,
    ARGUMENT_LABELS,
    ARGUMENT_TASK_TYPE,
    ARGUMENT_LEVEL,
    ARGUMENT_ALGORITHM,
    ARGUMENT_TRANSPORT,
    ARGUMENT_LINK,
    ARGUMENT_FROM,
    ARGUMENT_TO,
    ARGUMENT_BYTES,
    ARGUMENT_ALLOCATED,
    ARGUMENT_SHAPES, /* as the vendor writes them: 4,4;8 */
    ARGUMENT_VALUE,  /* of a counter */
    EVENT_FIELD_COUNT
};

struct trace_event {
    struct strview fields[EVENT_FIELD_COUNT];
};

/* What a trace of PyTorch's own says beside its events, before or after them. */
struct trace_header {
    bool is_pytorch;
    int64_t base_ns, rank, world_size;
};

/* `header` is filled in as it is met. */
int trace_events_read(struct loader *loader, const char *path, struct trace_header *header,
                      void (*take)(void *context, const struct trace_event *event), void *context,
                      struct error *error);
