/*
 * Which copy of a model each process belongs to. One that states an instance_id says so itself.
 * The rest are grouped along the process tree, closest relatives first, and no group takes two
 * processes that do the same job. The result is a fact of each, which facts_copy() reads.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define LINEAGE_MAX 32
#define FACT_COPY_WARNING "warning.copy"

struct peer;
struct peers;
struct window_request;

/* A process and its ancestors, the eldest first. */
struct lineage {
    int depth;
    pid_t pids[LINEAGE_MAX];
};

/* What is remembered of a peer between groupings. */
struct membership {
    struct peers *peers; /* all of the node's; NULL until it has joined */
    struct lineage lineage;
    uint64_t basis; /* a hash of what it was last grouped by */
    uint64_t
        family;    /* a hash of its name and container: only processes that share it are grouped */
    uint64_t copy; /* a hash of facts_copy(); 0 before it is grouped */
    unsigned changes; /* of the facts that are stated here */
    bool has_job, has_opened_window;
    bool is_survivor; /* its copy has lost a process, which does not make it part of another */
};

void copies_join(struct peers *peers, struct peer *peer);
void copies_leave(struct peer *peer);

/* Groups the peer and its namesakes again, if it has changed. */
void copies_update(struct peer *peer);

/* Fills in which copy a request's scope is, unless its sender has said. */
void copies_resolve(struct peers *peers, struct window_request *request);

/* Whether that is one of the facts that are stated here. */
bool copies_own_fact(const char *key);
