/*
 * A part of one replica's time that is judged by itself. It has the steps that ended in it and the
 * requests that arrived in it. Marks and changes divide stretches.
 */
#pragma once

#include "analysis/diagnosis/changes.h"
#include "analysis/diagnosis/ledger.h"

struct stretch {
    struct range range;
    int phase;            /* an index in the workload; SCOPE_ANY if it spans several */
    struct change change; /* that began it; or all zeroes */
    size_t first_step, end_step, first_timeline, end_timeline;
    struct request_extent payers;
    int64_t busy_ns;
    double running_ms; /* the time that admitted requests spent in its steps */
    double request_ms; /* and the waiting ones too */
    double weight;     /* below 1 for a moment that changes cut out of a longer phase */
    struct entries entries;
};

typedef VECTOR(struct stretch) stretches;

/*
 * Those of the scope, in order, with their ledgers; there is at least one. The replica's steps must
 * be loaded, and have their claims. False without memory.
 */
bool stretches_make(stretches *ret, const struct workload *workload, const struct replica *replica,
                    struct range scope, struct slowest_tenth *tenth);

/* Extends it over the one that follows it. */
void stretch_join(struct stretch *stretch, const struct stretch *next);
