/* The stages that build a deployment. Those that give a bool fail only for memory. */
#pragma once

#include "analysis/diagnosis/deployment.h"

/* Once, in this order. */

/* processes.c: the processes and devices, and the replicas that they make up. */
int processes_load(struct deployment *deployment, struct error *error);
/* spans.c: the processes' spans, and the handovers that the engine did not report. */
int spans_load(struct deployment *deployment, struct error *error);
/* turns.c: the processes' turns. A side task, whose context is the deployment. */
int turns_load(void *context, struct session *session, struct error *error);

/* Whenever a replica's steps are loaded, in this order. */

/* steps.c: the steps, and the requests' places among them. */
bool steps_lay_out(const struct deployment *deployment, struct replica *replica);
/* preemptions.c: how long each lasted. */
bool preemptions_end(struct replica *replica);
/* losses.c: what each step lost to pauses and stalls. */
bool losses_book(struct replica *replica);
/* python_bursts.c: a short stall that recurs, with all ranks at work in Python, is none. */
void python_bursts_unbook(const struct deployment *deployment, struct replica *replica);
/* holds.c: why each batch left requests out. */
void holds_find(struct replica *replica);
/* ranks.c: books LOSS_RANK, and as LOSS_HOST the devices' gaps; and notes each launch_ns. */
bool ranks_book(struct replica *replica);
/* stack_losses.c: books more of both, where only the stacks show them. */
bool stack_losses_book(const struct deployment *deployment, struct replica *replica);
/* baseline.c: each step's usual_ns, excess_ns and prompts_ns. */
bool baseline_measure(struct replica *replica);

/* Calls `add`, which is false without memory, for each row. */
int deployment_read(const struct deployment *deployment, const char *sql, row_reader *add,
                    void *context, struct error *error);

/* Books up to `time_ns` of the step's remaining work. */
static inline void step_book(struct step *step, enum loss loss, int64_t time_ns)
{
    step->step_lost_ns[loss] += clamp(time_ns, 0, step_work_ns(step));
}
