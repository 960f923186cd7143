/*
 * A pass over a session that goes on beside the caller's own, on a thread and a connection of its
 * own. For a short session that is not worth it, and it runs when its result is wanted.
 */
#pragma once

#include <pthread.h>

#include "session/session.h"

typedef int side_task_function(void *context, struct session *session, struct error *error);

/* All zeroes is one that has not begun. */
struct side_task {
    side_task_function *run;
    void *context;
    struct session *session, *twin;
    pthread_t thread;
    bool has_thread;
    int result;
    struct error error;
};

/* The task must not move afterwards. The session that `run` gets lasts until side_task_clear(). */
void side_task_begin(struct side_task *task, struct session *session, side_task_function *run,
                     void *context);
/* Once only. */
int side_task_finish(struct side_task *task, struct error *error);
/* Before its context is freed. */
void side_task_wait(struct side_task *task);
void side_task_clear(struct side_task *task);
