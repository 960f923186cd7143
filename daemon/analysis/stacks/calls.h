/*
 * A session's call tree: the Python functions that were sampled, and each way in which one was
 * reached. It grows with the code that ran, and not with the session's length.
 */
#pragma once

#include "session/rows.h"

/* What lies past these is left out, and its samples count as unreadable. */
#define CALLS_FRAMES_MAX 262144
#define CALLS_MAX 2097152
/* A deeper stack starts anew there. */
#define CALLS_DEPTH_MAX 1024

/* For a query: a name or a path, cut to what is kept of it. */
#define CALLS_TEXT(column) "substr(" column ", 1, 1024)"

#define CALL_NONE (-1)

enum owner {
    OWNER_USER,
    OWNER_ENGINE,
    OWNER_LIBRARY,
};

/* How a function waits for work, for another process or for the device: see waits.c. */
enum wait {
    WAIT_NONE,
    WAIT_POLLING,
    WAIT_COLLECTIVE,
    WAIT_DEVICE,
    WAIT_EVENT_LOOP,
    WAIT_PRIMITIVE,
    WAIT_KV_CONNECTOR, /* unlike the others, this holds its step up */
};

struct function {
    char *qualified_name, *file;
    const char *name;   /* the end of the former, without its class */
    const char *module; /* the end of the file, from its package on: the same wherever installed */
    enum owner owner;
    enum wait wait;
};

/* A line of a function. */
struct frame {
    int64_t id;
    int32_t function, line; /* the latter may be COUNT_UNKNOWN */
};

/* A frame with all its callers, so also a whole stack. A caller comes before its callees. */
struct call {
    int64_t id;
    int32_t caller, frame;
    int32_t culprit; /* the innermost call that is not a library's; or CALL_NONE */
    int16_t depth;   /* 1 at the root */
    uint8_t waits;   /* a bit for each `enum wait` in it */
    bool is_in_engine;
};

struct call_tree {
    VECTOR(struct function) functions;
    VECTOR(struct frame) frames;
    VECTOR(struct call) calls;
};

int call_tree_load(struct call_tree *tree, struct session *session, struct error *error);
void call_tree_clear(struct call_tree *tree);

static inline const struct frame *call_frame(const struct call_tree *tree, int32_t call)
{
    return &tree->frames.items[tree->calls.items[call].frame];
}

static inline const struct function *call_function(const struct call_tree *tree, int32_t call)
{
    return &tree->functions.items[call_frame(tree, call)->function];
}

/* From a call out to its root. */
#define CALLERS_FOREACH(call, tree, innermost) \
    for (int32_t call = (innermost); call != CALL_NONE; call = (tree)->calls.items[call].caller)

/* {"name", "qualified_name", "file", "line", "module", "owner"} */
json_t *function_describe(const struct function *function, int32_t line);

/* A stack as [{"name", "file", "line"}], innermost first, with qualified names. */
json_t *call_describe(const struct call_tree *tree, int32_t call);
