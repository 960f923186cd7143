/* MSPTI's kernels and collectives as operator_kinds, in the words of the vendor's profiler. */
#pragma once

#include "session/operators/kinds.h"
#include "session/record/sources.h"

/* Texts are numbers among its source's names. */
struct kernel_identity {
    uint64_t count; /* of a collective's elements */
    uint32_t name;
    uint32_t type; /* of a kernel, the task's; of a collective, MSPTI's number for its elements' */
    uint32_t is_collective, is_bare; /* a bare one has no count, type or group */
};

struct live_kind {
    struct operator_kind row;
    int64_t alone_ns; /* on the AI CPU, with nothing beside it */
    bool is_dirty;
};

/* Begins as zeroes but for the writer. */
struct kernel_kinds {
    struct writer *writer;
    struct dictionary all; /* of struct live_kind */
    int64_t forgotten;     /* the ids before those in `all` */
};

/* Counts one more of its kind. That is valid until the next call; NULL without memory. */
const struct operator_kind *kernel_kinds_count(struct kernel_kinds *kinds, int64_t profile,
                                               const struct source *source,
                                               struct kernel_identity identity,
                                               int64_t duration_ns);

/* For a struct ai_cpu_watch. */
void kernel_kinds_add_alone(void *kinds, int64_t id, int64_t alone_ns);

/* Writes the statistics that have changed. */
void kernel_kinds_flush(struct kernel_kinds *kinds);
void kernel_kinds_clear(struct kernel_kinds *kinds);
