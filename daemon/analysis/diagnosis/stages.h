/* The stages that build a deployment, in their order. Those that give a bool fail only for memory.
 */
#pragma once

#include "analysis/diagnosis/deployment.h"

/* processes.c: the processes and devices, and the replicas that they make up. */
int processes_load(struct deployment *deployment, struct error *error);
/* request_timelines.c: each request, with its replica. */
int timelines_load(struct deployment *deployment, struct error *error);
/* spans.c: the processes' spans, and when each request was tokenized. */
int spans_load(struct deployment *deployment, struct error *error);
/* steps.c: each replica's steps, and its requests' places among them. */
bool steps_lay_out(const struct deployment *deployment, struct replica *replica);
/* chunks.c: who was prefilled when, and who was preempted for how long. */
int chunks_load(struct deployment *deployment, struct error *error);
/* losses.c: what each step lost, with the help of the next two. */
bool losses_book(struct replica *replica);
/* ranks.c: books LOSS_RANK, and as LOSS_HOST the time before any rank began a step. */
bool ranks_book(struct replica *replica);
/* baseline.c: each step's usual_ns and prefill_ns. */
bool baseline_measure(struct replica *replica);

/* Calls `add`, which is false without memory, for each row. */
typedef bool row_reader(void *context, sqlite3_stmt *row);
int deployment_read(const struct deployment *deployment, const char *sql, row_reader *add,
                    void *context, struct error *error);

/* By their rows. NULL if there is none. */
struct request_timeline *deployment_timeline(const struct deployment *deployment, int64_t request);
/* Of a request with two legs, the one that this scheduler served. */
struct request_timeline *deployment_timeline_in(const struct deployment *deployment,
                                                int64_t request, int64_t scheduler);
struct replica *deployment_replica(const struct deployment *deployment, int64_t scheduler);

uint64_t name_hash(int64_t instance_id, const char *name);

/* Books up to `time_ns` of the step's remaining work. */
static inline void step_book(struct step *step, enum loss loss, int64_t time_ns)
{
    step->step_lost_ns[loss] += clamp(time_ns, 0, step_work_ns(step));
}
