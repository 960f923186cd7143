/* What the daemon knows of one NPU: its latest values, and whether they can be believed. */
#pragma once

#include "collect/sampling/sampler.h"
#include "collect/sampling/wire.h"

enum npu_state {
    NPU_STARTING, /* not read yet */
    NPU_OK,
    NPU_UNRESPONSIVE, /* reading it hangs or crashes */
    NPU_LOST,         /* the driver answers that it cannot read it */
    NPU_FROZEN,       /* it is busy, yet no sensor moves */
};

struct npu {
    struct device device;
    struct wire_identity identity;
    enum npu_state state;
    char problem[160]; /* why the state is not NPU_OK */
    int64_t read_ns;   /* when the driver last answered for it, or 0 */
    int64_t moved_ns;  /* when one of them last changed */
    double values[DEVICE_METRIC_COUNT];
    struct wire_details details;

    /* For driver.c. */
    bool is_profiled; /* as far as the sink knows */
    bool is_quarantined;
    bool was_missing;       /* so the main lane's process may not know it */
    unsigned slow_readings; /* in a row */
    int64_t well_since_ns;  /* since when it has answered promptly, or 0 */
};

void npu_init(struct npu *npu, const struct wire_device *device, bool is_simulated);

/* These two tell whether its state or its processes changed. */
bool npu_update(struct npu *npu, const struct wire_reading *reading);
bool npu_fail(struct npu *npu, enum npu_state state, const char *problem);

/* What `reading`, just given to npu_update(), is worth recording. Gives the count. */
size_t npu_samples(const struct npu *npu, const struct wire_reading *reading,
                   struct sample samples[static DEVICE_METRIC_COUNT]);

/* In MiB, or -1 if the process is not on it. */
int64_t npu_memory_of(const struct npu *npu, pid_t pid);

/* A copy without what is stale or cannot be believed. */
struct npu npu_as_of(const struct npu *latest, int64_t now_ns);

json_t *npu_describe(const struct npu *npu, int64_t now_ns);
