/* A rank's part in a batch, as a record and a row of rank_step_rows tell it. */
#pragma once

#include <stdbool.h>

#include "session/value.h"

/* All but the first may be UNKNOWN. */
struct rank_step {
    int64_t host_start_ns, host_prepared_ns, host_launched_ns, host_end_ns;
    int64_t device_start_ns, device_launched_ns, device_end_ns;
    int64_t engine_step, is_graph, padded_tokens;
    bool is_dummy;
};

/* One of which only the start is known. */
static inline struct rank_step rank_step_at(int64_t host_start_ns)
{
    return (struct rank_step){ host_start_ns, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN,
                               UNKNOWN,       UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };
}

/* When the host had launched all of the model. UNKNOWN if it had not. */
static inline int64_t rank_step_launched_ns(const struct rank_step *step)
{
    return step->host_launched_ns != UNKNOWN ? step->host_launched_ns : step->host_end_ns;
}
