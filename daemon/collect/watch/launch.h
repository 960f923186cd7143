/*
 * A scheduler that is also a rank takes no result while it launches a step. So where it runs ahead,
 * the end of one batch may tell the time of the next: see BATCH_DONE in analysis/batch.h.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct launch {
    int64_t start_ns, end_ns;
};

/* Whether it was that of a batch that began at `next_ns`, and over by `end_ns`. */
static inline bool launch_preceded(struct launch launch, int64_t next_ns, int64_t end_ns)
{
    return launch.start_ns >= next_ns && launch.end_ns <= end_ns;
}
