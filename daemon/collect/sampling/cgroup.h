/* How often a CPU quota stops a process, under cgroup v1 or v2. */
#pragma once

#include "collect/sampling/round.h"

#define CGROUP_LEVELS 8

struct throttling {
    double periods, throttled_periods, throttled_ns;
};

/* Starts as all zeroes. */
struct cgroup {
    char path[512];
    struct throttling levels[CGROUP_LEVELS]; /* the process's own, then each parent's */
};

/*
 * The growth since the last call, at the level that was throttled most: the quota may be a pod's or
 * a slice's. No periods means no quota, or nothing to compare with.
 */
struct throttling cgroup_scan(struct cgroup *cgroup, pid_t pid, struct round *round);
