/* What the tracker and its table of requests know of a served copy. */
#pragma once

#include "collect/watch/tracker.h"

struct tracked_instance {
    LIST_ENTRY(tracked_instance) link;
    uint64_t key;
    unsigned processes;
    int64_t since_ns;
    int64_t progress_ns, expected_step_ns; /* its last step or token, and the step under way */
    int64_t backlog_ns;                    /* when its events were last left unread */
    struct stall {
        int64_t progress_ns;       /* the last before it */
        int64_t began_ns, next_ns; /* 0 if there is none; when it is told again */
        unsigned waiting;          /* and written off */
    } stall;
    struct watched_instance watched;
    struct traffic traffic;
    struct replicas replicas;
    int64_t next_settling_ns; /* of those */
};
