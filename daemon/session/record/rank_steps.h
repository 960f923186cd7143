/* Each rank's steps. A step is known by its start, and each report of it adds to its row. */
#pragma once

#include "session/batch_finder.h"
#include "session/rank_step.h"
#include "session/record/sources.h"

void rank_steps_add(struct writer *writer, struct batch_finder *finder, struct source *source,
                    const struct rank_step *step);

/* In a process that reports no steps, a span of the right name is one. `end_ns` may be UNKNOWN. */
void rank_steps_add_span(struct writer *writer, struct source *source, const char *name,
                         int64_t start_ns, int64_t end_ns);

/*
 * Gives the process's steps that began after `from_ns` their batches, and those batches what the
 * steps know of them. Returns the `from_ns` for the next time: a step that is under way is looked
 * at again, and so is one without a batch unless it ended before `patience_ns`.
 */
int64_t rank_steps_tie(struct writer *writer, struct batch_finder *finder, int64_t process,
                       int64_t from_ns, int64_t patience_ns);
