/*
 * A deployment that is being built, as a side task: reading an hour of eight ranks' steps takes as
 * long as the rest of a summary. It begins even before the requests are read.
 */
#pragma once

#include "analysis/workload.h"

struct preparation;
struct deployment;

/* Loads the workload too, as workload_new() does. That and the session must outlive it. */
int preparation_begin(struct preparation **ret, struct workload **ret_workload,
                      struct session *session, struct range part, struct error *error);
void preparation_free(struct preparation *preparation);
DEFINE_AUTO(preparation)

/* Once only. The deployment stays the preparation's. */
int preparation_finish(struct preparation *preparation, struct deployment **ret,
                       struct error *error);
