/* A session's requests and batches, each assigned to its instance and its phase. */
#pragma once

#include "analysis/batch.h"
#include "analysis/filter.h"
#include "analysis/request.h"
#include "base/spool.h"

/* Requests of further instances count only in the whole; further marks divide nothing. */
#define WORKLOAD_INSTANCES_MAX 256
#define WORKLOAD_MARKS_MAX 256
#define WORKLOAD_REASONS_MAX 32

/* Findings look no further than these. */
#define WORKLOAD_SCHEDULERS_MAX 256
#define WORKLOAD_PROCESSES_MAX 8192

struct instance {
    int64_t id;
    char *name;
    int64_t joined_ns, left_ns; /* while any of its processes was being recorded */
    int64_t last_token_ns;      /* of all its requests, or TIME_UNKNOWN */
};

/* From one mark to the next. The first phase precedes every mark, and has no name. */
struct phase {
    int64_t start_ns, end_ns;
    char *name;
};

/* Requests with consecutive ids. */
struct id_run {
    int64_t first_id;
    size_t first, count;
};

struct workload {
    int64_t duration_ns;
    VECTOR(struct instance) instances;
    VECTOR(struct phase) phases;
    VECTOR(char *) reasons;
    SPOOL(struct request) requests; /* by id */
    SPOOL(struct batch) batches;    /* by scheduler, then step */
    VECTOR(struct id_run) id_runs;  /* one, unless the session lacks some requests */
    uint64_t read_failures;         /* of spools, before it was loaded */
};

int workload_load(struct workload **ret, struct session *session, struct error *error);

/*
 * The same in two stages: the instances and phases, and then the requests and batches. Unless
 * `part` is RANGE_ALL, the phases are not the marks' but three, of which it is PHASE_PART.
 */
#define PHASE_PART 1
int workload_new(struct workload **ret, struct session *session, struct range part,
                 struct error *error);
int workload_fill(struct workload *workload, struct session *session, struct error *error);

void workload_free(struct workload *workload);
DEFINE_AUTO(workload)

/* Ends each analysis of a workload. Fails if what it had spooled could not all be read back. */
int workload_check(const struct workload *workload, struct error *error);

/* An index in `requests`, or -1. */
static inline ptrdiff_t workload_find_request(const struct workload *workload, int64_t id)
{
    size_t begun = workload->id_runs.count == 1
                       ? 1
                       : vector_count_before(&workload->id_runs, run, run->first_id <= id);

    if (begun == 0)
        return -1;

    const struct id_run *run = &workload->id_runs.items[begun - 1];
    uint64_t offset = (uint64_t)id - (uint64_t)run->first_id;
    return offset < run->count ? (ptrdiff_t)(run->first + offset) : -1;
}

/* An index in `phases`. */
int16_t workload_phase_at(const struct workload *workload, int64_t time_ns);

/* A part of a workload: two indexes, either of which may be SCOPE_ANY; and a node, or 0 for any. */
struct scope {
    int instance, phase, node;
};

#define SCOPE_ANY (-1)
#define SCOPE_WHOLE ((struct scope){ SCOPE_ANY, SCOPE_ANY })

/* `item` is a request, a batch or a token run. */
#define scope_holds(scope, item)                                                \
    (((scope).instance == SCOPE_ANY || (scope).instance == (item)->instance) && \
     ((scope).phase == SCOPE_ANY || (scope).phase == (item)->phase) &&          \
     (!(scope).node || (scope).node == (item)->node))
