/* What the stacks add to the finding that was just reported. Without stacks, nothing. */
#pragma once

#include "analysis/diagnosis/rule.h"

/* The functions that took the time which the steps lost to the host. */
void report_host_functions(struct evaluation *evaluation);

/* Those that took longer in this rank than in its peers, in the steps that it held up. */
void report_rank_functions(struct evaluation *evaluation, const struct engine_process *straggler);

/* Those that an API server spent its time in, from `from_ns` to `to_ns`. */
void report_front_functions(struct evaluation *evaluation, const struct engine_process *front,
                            int64_t from_ns, int64_t to_ns);

struct stall_stacks {
    json_t *groups;                       /* see stack_groups(); NULL without stacks */
    const json_t *odd;                    /* the one that the others waited for, or NULL */
    const struct engine_process *suspect; /* if it is that one's only process */
};

/* Where the scheduler and the ranks stood in a step. `suspect` may be known already, or NULL. */
struct stall_stacks stall_stacks_examine(struct evaluation *evaluation, const struct step *step,
                                         const struct engine_process *suspect);

/* Frees them. */
void report_stall_stacks(struct evaluation *evaluation, struct stall_stacks *stacks);
