/* One watched process: what it uses, and how long the scheduler keeps it waiting. */
#pragma once

#include "collect/sampling/cgroup.h"

struct thread_wait {
    pid_t tid;
    double run_ns, wait_ns;
};

typedef VECTOR(struct thread_wait) thread_waits;

/* Starts as all zeroes but for `pid`. */
struct process {
    pid_t pid;
    double start_ticks; /* tells it from a later process with the same pid */
    struct ratio cpu;
    int64_t scanned_ns;   /* 0 before the first scan */
    thread_waits threads; /* by tid */
    struct cgroup cgroup;
};

void process_clear(struct process *process);

/* CPU and memory. False if the process is gone. */
bool process_sample(struct process *process, struct round *round);

/* Run-queue wait and throttling since the last scan. The first only takes a baseline. */
void process_scan(struct process *process, struct round *round);
void process_restart_scans(struct process *process);
