/* A rank's steps as stretches of its device's time, for tying kernels to them as they come. */
#pragma once

#include "base/vector.h"
#include "session/record/sources.h"

struct step_interval {
    int64_t number; /* from 1, in the window */
    int64_t batch;  /* may be UNKNOWN */
    int64_t host_start_ns;
    int64_t start_ns, end_ns; /* the device's, or else the best that the host's tell */
    bool is_graph;
};

/* All zeroes before the first reading. */
struct step_intervals {
    VECTOR(struct step_interval) known; /* the current one, if it is any, and those after it */
    size_t begun;                       /* how many of them the device has reached */
    int64_t settled_ns;                 /* no report to come will move a kernel before this */
};

/* Reads what the session has of them by `now_ns`. A process without steps goes by its batches. */
void step_intervals_read(struct step_intervals *steps, struct writer *writer,
                         const struct source *source, int64_t now_ns);

/*
 * The step of a kernel, or NULL. Kernels come by their starts, and no step comes back. From
 * `closed_ns` on, which may be UNKNOWN, steps run that the session leaves out.
 */
const struct step_interval *step_intervals_find(struct step_intervals *steps, int64_t start_ns,
                                                int64_t end_ns, int64_t closed_ns);
