/*
 * Communication. The vendor's analysis is taken where it exists, since only the vendor knows which
 * plane is the main one. Otherwise what can be is derived from the operators and their tasks.
 */
#pragma once

#include "import/operators/loader.h"

void collectives_set_group(struct loader *loader, int64_t track, struct strview name);

/* Whether a row of the vendor's analysis repeats or sums others. */
bool collectives_is_repeat(struct strview name);

struct collective {
    struct strview name, group;
    int64_t profile; /* 0 for the output's first */
    int64_t step, start_ns, duration_ns, transit_ns, wait_ns, synchronization_ns;
};

/* Returns its id. */
int64_t collectives_add(struct loader *loader, const struct collective *collective);

/* Sizes are in MB and times in ms, as the vendor's analysis has them. */
struct transfer {
    struct strview link, size, time;
};

void collectives_add_transfer(struct loader *loader, int64_t collective, struct transfer transfer);
void collectives_add_pair(struct loader *loader, int64_t step, struct strview group,
                          struct strview from, struct strview to, struct transfer transfer);

/* A part of a collective, on a plane's track. */
struct collective_task {
    struct strview name, transport, link;
    int64_t track, start_ns, duration_ns, from_member, to_member, bytes;
    int64_t is_main; /* or UNKNOWN */
};

/* It goes on the timeline too. */
void collectives_add_task(struct loader *loader, const struct collective_task *task);

/* After an output's operators and its analysis. */
void collectives_finish(struct loader *loader);
