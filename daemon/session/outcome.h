/* How a request ended. The names are those of the format, and of /metrics. */
#pragma once

#include "base/parse/strview.h"

enum outcome {
    OUTCOME_FINISHED,
    OUTCOME_ABORTED,
    OUTCOME_FAILED,
    OUTCOME_PARTIAL,
    OUTCOME_COUNT
};

/* Ends with NULL. */
static const char *const outcome_names[OUTCOME_COUNT + 1] = {
    [OUTCOME_FINISHED] = "finished",
    [OUTCOME_ABORTED] = "aborted",
    [OUTCOME_FAILED] = "failed",
    [OUTCOME_PARTIAL] = "partial",
};

/* What an engine's finish reason means. */
static inline enum outcome outcome_of_reason(struct strview reason)
{
    return strview_is(reason, "abort")   ? OUTCOME_ABORTED
           : strview_is(reason, "error") ? OUTCOME_FAILED
                                         : OUTCOME_FINISHED;
}
