/* Operator time by what the kernels do, since two engines name the same work differently. */
#pragma once

#include "session/session.h"

enum kernel_group {
    KERNELS_COMMUNICATION,
    KERNELS_ATTENTION,
    KERNELS_MOE,
    KERNELS_MATMUL,
    KERNELS_NORM,
    KERNELS_COPY,
    KERNELS_OTHER,
    KERNELS_FREE, /* the device had nothing to do */
    KERNEL_GROUP_COUNT,
};

/* Summed over ranks, as are the steps. */
struct kernel_times {
    double ms[KERNEL_GROUP_COUNT], total_ms;
    int64_t steps, tokens; /* tokens are known only of a phase */
    int64_t ranks;         /* that have kernels; known only of the whole */
};

/* A mixed batch counts as prefill. Only operators that are known to be a batch's have a phase. */
enum kernel_phase {
    KERNELS_OF_ALL,
    KERNELS_OF_PREFILL,
    KERNELS_OF_DECODE,
    KERNEL_PHASE_COUNT,
};

const char *kernel_group_name(enum kernel_group group);
const char *kernel_phase_name(enum kernel_phase phase); /* NULL for all */

/* Runs an operator query for each phase that the session has. `take` is false without memory. */
int kernel_phases_read(struct session *session, const char *sql, int top,
                       bool (*take)(void *context, enum kernel_phase phase, sqlite3_stmt *row),
                       void *context, struct error *error);

int kernel_times_read(struct kernel_times times[static KERNEL_PHASE_COUNT], struct session *session,
                      struct error *error);
