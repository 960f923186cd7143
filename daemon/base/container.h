/*
 * The container that a process is in. It is read from the files of /proc that need no privilege,
 * so it does not rest on the process's word, and no container runtime is asked.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#define CONTAINER_ID_SIZE 65
#define POD_UID_SIZE 37

/* What is not known is empty. */
struct container {
    char id[CONTAINER_ID_SIZE]; /* the runtime's; or pidns-N, where N is the first process in it */
    const char *runtime;        /* or NULL */
    char pod_uid[POD_UID_SIZE];
    pid_t inner_pid; /* 0 if it shares our pid namespace */
};

struct container container_of(pid_t pid);

/* From the text of /proc/PID/cgroup alone. */
struct container container_from_cgroups(const char *cgroups);

/* For %.*s: as much of an id as the runtimes show. */
int container_short_length(const char *id);

/* Adds it to a process's facts. */
void container_state_facts(const struct container *container, json_t *facts);

/* Whether that is one of those facts, which an agent may not state. */
bool container_owns_fact(const char *key);
