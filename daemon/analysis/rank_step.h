/* Reading the ranks' steps. */
#pragma once

#include "session/rank_step.h"
#include "session/rows.h"

/* `batch` is a row of batch_rows, or 0. False without memory. */
typedef bool rank_step_visitor(void *context, int64_t process, int32_t batch,
                               const struct rank_step *step);

/* The times of those for which an SQL condition holds, by process and then by start. */
int rank_steps_visit(struct session *session, const char *condition, rank_step_visitor *visit,
                     void *context, struct error *error);
