/* Operator time by what the kernels do, since two engines name the same work differently. */
#pragma once

#include "store/session.h"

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
    int64_t steps;
};

const char *kernel_group_name(enum kernel_group group);
int kernel_times_read(struct kernel_times *times, struct session *session, struct error *error);
