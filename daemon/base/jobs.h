/* Work that the event loop must not wait for. Threads exist only while there is some. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "base/error.h"

/* Put one first in a structure of your own. */
struct job {
    void (*run)(struct job *job);  /* on another thread */
    void (*done)(struct job *job); /* then on the event loop */
    STAILQ_ENTRY(job) link;
};

struct jobs;

int jobs_new(struct jobs **ret, sd_event *event, unsigned max_threads, struct error *error);
/* Waits for every job, and calls its `done`. */
void jobs_free(struct jobs *jobs);
DEFINE_AUTO(jobs)

void jobs_submit(struct jobs *jobs, struct job *job);

/* For long work, from its `run`: the thread gives way to the recording, and to the served model. */
void jobs_lower_priority(void);
