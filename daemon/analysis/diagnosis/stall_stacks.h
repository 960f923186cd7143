/* The stacks of a stall, for its finding. Without stacks, these add nothing. */
#pragma once

#include "analysis/diagnosis/rule.h"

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
