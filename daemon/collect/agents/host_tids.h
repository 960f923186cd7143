/* An agent in a container knows its threads by the container's ids. A session has the host's. */
#pragma once

#include "session/record/sources.h"

/* Renumbers the threads that were stored since the last call. They must still be running. */
void host_tids_apply(struct sources *sources);
