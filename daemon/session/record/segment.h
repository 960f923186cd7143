/* What is drained from a ring, and what becomes of it. It needs no library, nor does the arena
 * reader. */
#pragma once

#include "proto/arena.h"
#include "proto/records.h"

/* The agent's own causes come first. */
enum drop_cause {
    DROP_MALFORMED = AGENT_DROP_COUNT,
    DROP_UNKNOWN_KIND,
    DROP_BACKLOG,
    DROP_LIMIT,
    DROP_STORAGE,
    DROP_OTHER, /* for a cause that a later agent knows */
    DROP_CAUSE_COUNT,
};

static inline int drop_cause_of_slot(int slot)
{
    return slot < AGENT_DROP_COUNT ? slot : DROP_OTHER;
}

/* What became of a record: one of these, or the enum drop_cause for which it was dropped. */
enum {
    FATE_STORED = DROP_CAUSE_COUNT,
    FATE_OUTSIDE, /* of a step before or after the window: not this session's */
    FATE_NO_EVENT,
    FATE_COUNT,
};

/* Records from one ring. */
struct segment {
    struct segment *next;
    struct source *source;
    uint32_t ring;
    uint32_t tid;   /* that was writing before it, for a session that begins in mid-stream; or 0 */
    int64_t events; /* by the agent's count */
    int64_t fates[FATE_COUNT];
    size_t size;
    char bytes[] __attribute__((aligned(RECORD_ALIGN)));
};
