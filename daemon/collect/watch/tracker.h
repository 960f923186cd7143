/*
 * Follows the requests in flight as their events are drained, on the event loop and in fixed
 * memory, and tells two observers: the counters (traffic.h) and the triggers (watch.h).
 *
 * What an event means is up to lifecycle.h, as in a session. But rings are drained in turn, so a
 * core's abort can be read before the front end's word that it was a stop string, and an observer
 * cannot take back what it has acted on. So a request's latencies and outcome are told only once it
 * has settled: when no event has changed them for a quarter of a second. Tokens and the gaps
 * between them are told at once.
 */
#pragma once

#include <sys/queue.h>

#include "collect/watch/replicas.h"
#include "collect/watch/watch.h"
#include "proto/clock.h"
#include "session/record/segment.h"

#define SETTLING_NS (250 * NS_PER_MS)

/* All zeroes is a new one, and it owns no memory once each process has been removed. */
struct tracker {
    LIST_HEAD(, tracked_instance) instances;
    struct request_table *requests;
    struct models models;
    struct watch watch;
};

/* Its owner fills in those up to the label, and keeps them up to date. */
struct tracked_process {
    struct tracker *tracker;
    uint64_t instance_key; /* a hash of what identifies its instance */
    int64_t clock_offset_ns;
    int64_t connected_ns, since_ns;        /* the latter: when it began to record */
    struct replica_member member;          /* only its first two fields */
    char label[WATCH_LABEL_SIZE];          /* for the triggers' messages */
    double sequence_limit, token_budget;   /* as its settings state them, or NAN */
    uint32_t names, gc_name, compile_name; /* how many it has; the numbers of two spans', or 0 */
    bool only_fronts;                      /* so that its pauses hold up no step */
    struct tracked_instance *instance;
    struct step_timer *steps;
    bool has_requests, announces_scheduling;
};

/* Each name of its catalog, in order; and all its facts, whenever those have changed. */
void tracker_note_name(struct tracked_process *process, const char *name);
void tracker_note_facts(struct tracked_process *process, const json_t *facts);

void tracker_add_segment(struct tracked_process *process, const char *model,
                         const struct segment *segment, int64_t now_ns);
/* Some of its events stay in its rings for now, so its instance's silence is no stall. */
void tracker_note_backlog(struct tracked_process *process, int64_t now_ns);
/* It has hung up, and all rings have been drained since. */
void tracker_note_departure(struct tracked_process *process, int64_t now_ns);
/* It has stopped recording. An instance is forgotten with its last process. */
void tracker_remove(struct tracked_process *process);

/* Brings the totals up to date. */
void tracker_settle(struct tracker *tracker, int64_t now_ns);
/* A few times a second, just after the rings were drained. */
void tracker_look_for_trouble(struct tracker *tracker, int64_t now_ns);

/* The traffic of the process's whole instance. NULL without memory. */
json_t *tracker_describe(const struct tracked_process *process, int64_t now_ns);
