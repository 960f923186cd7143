/*
 * A deployment that is being built. Reading an hour of eight ranks' spans takes as long as the rest
 * of a summary, so for a long session that happens meanwhile, on a thread and a connection of its
 * own.
 */
#pragma once

#include "analysis/workload.h"

struct preparation;
struct deployment;

/* Both arguments must outlive it. NULL without memory. */
struct preparation *preparation_begin(struct session *session, const struct workload *workload);
void preparation_free(struct preparation *preparation);
DEFINE_AUTO(preparation)

/* Once only. The deployment stays the preparation's. */
int preparation_finish(struct preparation *preparation, struct deployment **ret,
                       struct error *error);
