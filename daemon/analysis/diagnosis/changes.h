/* Lasting changes in the middle of a phase: in the engine's pace, or in its load. */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "analysis/filter.h"

struct change {
    int64_t time_ns;
    const char *what; /* "step_time", "arrival_rate" or "input_tokens" */
    double factor;    /* after over before */
};

typedef VECTOR(struct change) changes;

/* Appends those within the range, in time order. The steps must be loaded. False without memory. */
bool changes_find(changes *ret, const struct replica *replica, struct range range);

/* A sentence. NULL without memory. */
json_t *change_tell(const struct change *change);
