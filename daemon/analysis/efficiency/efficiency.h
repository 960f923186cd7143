/* How near its chips' peaks a model ran, from its configuration and each batch's tokens. */
#pragma once

#include "analysis/efficiency/platform.h"
#include "analysis/workload.h"

/* Sums over batches. The last two are the times that the work takes at the peaks, or NAN. */
struct chip_work {
    int64_t batches;
    double flops, bytes;
    double chip_s, compute_s, memory_s;
};

/* Of some batches. All zeroes is an empty one. */
struct efficiency {
    bool has_batches;
    int32_t scheduler;        /* of the last */
    struct platform platform; /* of all: it is covered only if each of theirs is */
    struct chip_work kinds[BATCH_KIND_COUNT];
};

#define EFFICIENCY_GROUPS_MAX 4

/* Lists the efficiencies that a batch counts in, and gives their number. */
typedef size_t efficiency_groups(void *context, const struct batch *batch,
                                 struct efficiency *ret[static EFFICIENCY_GROUPS_MAX]);

/* One pass over the batches. `given` is as for platform_load(). */
int efficiency_scan(struct session *session, const struct workload *workload, struct peaks given,
                    efficiency_groups *groups, void *context, struct error *error);

/* Null without batches; NULL without memory. */
json_t *efficiency_describe(const struct efficiency *efficiency);
