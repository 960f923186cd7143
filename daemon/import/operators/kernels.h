/* Operators, as every reader hands them over. */
#pragma once

#include "import/operators/loader.h"

#define METRICS_MAX 48

/* A moment in a slice on the host. */
struct launch {
    int64_t track, time_ns;
};

struct kernel {
    struct strview texts[KERNEL_TEXT_COUNT];
    int64_t start_ns, duration_ns; /* as is_time() and is_duration() want them */
    int64_t device, stream, track, model, block_dim;
    bool tells_step; /* `step` then holds, even if it is UNKNOWN */
    int64_t step;
    struct launch launch, call; /* by the framework, and by CANN */
    double counted_ns;          /* the longest time that a core's counters cover */
    size_t metric_count;
    struct {
        int index; /* from kernels_metric() */
        double value;
    } metrics[METRICS_MAX];
};

/* These are the items of the loader's dictionaries. */
struct kernel_kind {
    struct operator_kind row;
    int64_t stale_count; /* of kernels whose counters were left out */
    double metric_sums[METRICS_MAX];
    int64_t metric_weights[METRICS_MAX];
};

struct metric_name {
    char text[64];
    int number; /* from 1 */
};

/* One of which nothing is known. */
void kernel_reset(struct kernel *kernel);

/* Whether a kernel of this name is the device's side of a collective that is also listed. */
bool kernel_repeats_collective(struct strview name);

/* The index of a core counter; -1 for a name that is none, or that the duration implies. */
int kernels_metric(struct loader *loader, struct strview name);
void kernel_set_metric(struct kernel *kernel, int index, double value);

/* Order: by start, as the vendor has them. One whose launch is unknown goes with the one before. */
void kernels_add(struct loader *loader, struct kernel *kernel);

/* After an output's last. */
void kernels_flush(struct loader *loader);
