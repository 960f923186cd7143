/* Some of a session's samples, summed by their kind. */
#pragma once

#include "analysis/stacks/stacks.h"

struct profile_entry {
    const struct stack_kind *kind;
    double time_ns;
    int64_t samples;
};

struct profile {
    const struct stacks *stacks;
    VECTOR(struct profile_entry) entries;
    uint32_t *places; /* for each kind: 1 + its index in `entries`, or 0 */
    double time_ns;
    int64_t samples;
};

/* NULL without memory. */
struct profile *profile_new(const struct stacks *stacks);
void profile_free(struct profile *profile);
DEFINE_AUTO(profile)

/* One sample, of which `time_ns` counts. */
void profile_add(struct profile *profile, const struct stack_kind *kind, double time_ns);

/* Empties it, in time that grows only with what it held. */
void profile_reset(struct profile *profile);
