/* One connection to the agents' socket. After its HELLO it is an agent. */
#pragma once

#include <jansson.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <systemd/sd-event.h>

#include "collect/agents/arena_reader.h"
#include "collect/agents/copies.h"
#include "collect/capture/scope.h"
#include "collect/watch/tracker.h"

#define PEER_LABEL_SIZE WATCH_LABEL_SIZE

struct window_request {
    int fd; /* for the control_reply; the handler takes it over */
    enum control_type type;
    struct engine_scope scope;
    const char *parameters; /* not terminated */
    size_t parameters_size;
    struct ucred sender;
    int *file; /* that came with it, or -1; the handler may take it over */
};

struct peer_handlers {
    void (*on_hello)(void *context, struct peer *peer);
    void (*on_facts)(void *context, struct peer *peer);
    void (*on_acknowledge)(void *context, struct peer *peer);
    void (*on_window_request)(void *context, const struct window_request *request);
    /* It hung up, or broke the protocol if `problem` is set. The handler frees it. */
    void (*on_gone)(void *context, struct peer *peer, const char *problem);
    void (*on_stacks)(void *context, struct peer *peer, const char *records, size_t size);
};

struct peer {
    const struct peer_handlers *handlers;
    void *context;
    int fd;
    sd_event_source *source;
    struct ucred credentials; /* as this host sees them */
    int64_t connected_ns;
    struct control_hello hello;
    struct arena_reader *reader; /* NULL before the HELLO */
    json_t *facts;
    uint32_t catalog_offset;
    uint32_t window; /* the last that it was told */
    bool has_acknowledged;
    unsigned window_stack_hz, recorder_stack_hz; /* what peer_set_window() tells it */
    bool owes_stacks;
    bool is_asked_for_kernels, records_kernels;
    char kernel_problem[CONTROL_PROBLEM_MAX]; /* until its capture has told of it */
    struct member *member;                    /* while it is in a capture */
    struct sequence *sequence;                /* while the flight recorder is on */
    struct tracked_process tracked;
    struct membership membership;
    TAILQ_ENTRY(peer) link;
};

TAILQ_HEAD(peers, peer);

/* Takes `fd` over. */
int peer_new(struct peer **ret, sd_event *event, int fd, const struct peer_handlers *handlers,
             void *context, struct error *error);
void peer_free(struct peer *peer);
DEFINE_AUTO(peer)

/*
 * Each call with `is_recording` starts a new window; but for the flight recorder, one window goes
 * on whatever is asked. A peer that cannot be told is hung up on.
 */
void peer_set_window(struct peer *peer, bool is_recording, uint32_t detail);

/* Also while it is starting or stopping that. */
static inline bool peer_may_run_mspti(const struct peer *peer)
{
    return peer->records_kernels || (peer->is_asked_for_kernels && !peer->has_acknowledged);
}

/* Whether that fact is the daemon's to state, and not an agent's. */
bool is_daemons_fact(const char *key);

/* Also works out which copy of its model it belongs to. False if its catalog is damaged. */
bool peer_read_facts(struct peer *peer);
/* `fallback` if the agent has not said. */
const char *peer_fact(const struct peer *peer, const char *key, const char *fallback);

/* A hash that is the same for all processes of one instance. */
uint64_t peer_instance(const struct peer *peer);

/* How far its CLOCK_MONOTONIC is ahead of ours. */
int64_t peer_clock_offset_ns(const struct peer *peer);

/* For messages: pid 12 (llama, worker, rank 3). Returns `label`. */
const char *peer_label(const struct peer *peer, char label[static PEER_LABEL_SIZE]);
