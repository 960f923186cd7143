/* Who held up a step that did not end: the ranks that had come least far. The others only wait. */
#pragma once

#include "analysis/diagnosis/rule.h"

struct hang {
    const struct engine_process *suspect; /* the first, or NULL if no rank stands out */
    json_t *ranks;                        /* [{"rank", "pid", "node", "device", "state", ...}] */
    char sentence[320];                   /* after a space; or empty */
};

/* As things stood at `time_ns`, in a stall of the evaluation's replica. The caller owns `ranks`. */
struct hang hang_examine(struct evaluation *evaluation, int64_t time_ns);
