/*
 * One window, from its start to its finished file.
 *
 *     WAITING -> STARTING -> RECORDING -> STOPPING -> FINISHING
 *      delay     for the                  for the      for the
 *                agents                   agents       consumer
 *
 * Every wait for an agent or the disk has a deadline, and a stop or a failure leads on from any
 * state.
 */
#pragma once

#include "collect/agents/listener.h"
#include "collect/capture/members.h"
#include "collect/capture/orders.h"
#include "collect/recorder/recorder.h"
#include "session/store.h"

struct capture_limits {
    int64_t max_duration_ns, max_bytes, min_free_bytes;
    int64_t agent_timeout_ns, disk_timeout_ns;
    unsigned sample_hz, stack_hz;      /* when the window does not say */
    double peak_tflops, peak_gb_per_s; /* of a chip, for its sessions; or 0 */
    struct retention retention;
};

/* What all captures work with. */
struct capture_shared {
    sd_event *event;
    struct store *store;
    struct sampler *sampler;
    struct listener *listener;
    struct recorder *recorder; /* NULL if it is off */
    struct capture_limits limits;
    struct clock_pair calibration;
    /* When a capture begins or ends recording, and last when it has finished and may be freed. */
    void (*on_change)(void *context, struct capture *capture);
    /* False if the order's result could not be taken. */
    bool (*on_order)(void *context, struct capture *capture, const struct operator_order *order);
    void *context;
};

enum capture_state {
    CAPTURE_WAITING,
    CAPTURE_STARTING,
    CAPTURE_RECORDING,
    CAPTURE_STOPPING,
    CAPTURE_FINISHING,
    CAPTURE_FINISHED,
};

/* Someone who waits for a start or a stop. Each is called back exactly once. */
struct waiter {
    /*
     * If `progress.failure` is set, a start has failed, or a stop has left an unfinished file.
     * If a stop finds the capture not yet finished, the disk is late.
     */
    void (*done)(struct waiter *waiter, const struct capture *capture);
    STAILQ_ENTRY(waiter) link;
};

struct capture {
    struct capture_shared *shared;
    enum capture_state state;
    char id[SESSION_ID_SIZE];
    bool is_snapshot;
    bool has_scope; /* an engine opened it, on its own instance */
    struct engine_scope scope;
    struct start start; /* never changes, so the consumer reads it too */
    struct ingest_plan plan;
    json_t *warnings; /* for the start's reply */
    struct consumer *consumer;
    struct progress progress;
    struct selection selection;
    struct members members;
    unsigned marks;
    struct alarm *deadline, *time_limit, *patience;
    int64_t opened_ns, opened_unix_ns, stopped_ns;
    int64_t before_ns; /* how much of it came from the trace buffer */
    const char *stop_reason;
    bool has_outlasted_waiters; /* so a failure to make its file is news to the next stop */
    struct waiter *starter;
    STAILQ_HEAD(, waiter) stoppers;
    TAILQ_ENTRY(capture) link;
};

/* `scope` is NULL but for an engine's window. Nothing happens before it is started. */
int capture_new(struct capture **ret, struct capture_shared *shared, const struct start *start,
                enum session_opener opener, const struct engine_scope *scope, struct error *error);
/* Only a finished one, or one that was never started. */
void capture_free(struct capture *capture);
DEFINE_AUTO(capture)

void capture_start(struct capture *capture, struct waiter *waiter);
/*
 * Instead of a start: saves the recorder's trace buffer, and stops. The waiter of a triggered one
 * has no caller to answer, so it waits for the end however late the disk is.
 */
void capture_snapshot(struct capture *capture, bool is_triggered, struct waiter *waiter);
/* `waiter` may be NULL. `reason` is static. */
void capture_stop(struct capture *capture, const char *reason, struct waiter *waiter);

static inline bool capture_is_recording(const struct capture *capture)
{
    return capture->state == CAPTURE_STARTING || capture->state == CAPTURE_RECORDING;
}

void capture_note_acknowledgement(struct capture *capture);
void capture_note_departure(struct capture *capture, struct member *member);
