/*
 * This node's agents, sampler and open windows, and who may open one.
 *
 * An operator's window is the only one while it is open. Engines may each have a window on their
 * own instance at once, because each has its own /start_profile and knows nothing of the others.
 */
#pragma once

#include "collect/capture/notes.h"

struct node_settings {
    const char *dcmi;
    struct listener_settings socket;
    struct capture_limits limits;
    const struct watch_limits *watch_limits; /* must outlive the node */
};

struct node_handlers {
    void (*on_window_request)(void *context, const struct window_request *request);
    void (*on_capture_finished)(void *context, const struct capture *capture);
    bool (*on_order)(void *context, struct capture *capture, const struct operator_order *order);
    bool (*is_profiled)(void *context, int device);
    trigger_callback *on_trigger;
    void (*on_departure)(void *context, const struct peer *peer); /* while it is still listed */
    void *context;
};

struct node;

int node_new(struct node **ret, sd_event *event, struct store *store,
             const struct node_settings *settings, const struct node_handlers *handlers,
             struct error *error);
/* Only once it is no longer busy. */
void node_free(struct node *node);
DEFINE_AUTO(node)

void node_set_limits(struct node *node, const struct capture_limits *limits);
/* Turns it on or off, or resizes it. Open windows go on undisturbed. It is off at first. */
int node_set_recorder(struct node *node, const struct recorder_settings *settings,
                      struct error *error);

/* `scope` is NULL for the operator. On success the waiter is called back. */
int node_start(struct node *node, const struct start *start, const struct engine_scope *scope,
               struct waiter *waiter, struct error *error);

/*
 * Saves the flight recorder's trace buffer, whatever windows are open. A save keeps the buffer's
 * memory until it is written, so a caller's is refused beside another. A triggered one is not: the
 * triggers wait for their turn while they can.
 */
int node_snapshot(struct node *node, const struct start *start, bool is_triggered,
                  struct waiter *waiter, struct error *error);

/* See struct stack_query. */
int node_poll_stacks(struct node *node, const json_t *params,
                     void (*answer)(void *context, json_t *result), void *context,
                     struct error *error);

/* The newest of the snapshots that are being written, or NULL. */
const struct capture *node_last_snapshot(const struct node *node);
/* Whether any session is being written, or anyone waits for stacks. */
bool node_is_busy(const struct node *node);

/* Oldest first; go on with TAILQ_NEXT(capture, link). */
struct capture *node_first_capture(struct node *node);
/* The open window that this scope would stop, or NULL. The operator may stop any. */
struct capture *node_find_capture(struct node *node, const struct engine_scope *scope);

const char *node_socket(const struct node *node);
struct peers *node_peers(struct node *node);
const struct sampler *node_sampler(const struct node *node);
struct models *node_models(struct node *node);
/* A JSON null if it is off. */
json_t *node_describe_recorder(const struct node *node);
json_t *node_describe_agents(struct node *node);
json_t *node_describe_engines(struct node *node);
unsigned node_count_agents(struct node *node);
/* What is amiss at present, as an array of texts. */
json_t *node_warnings(const struct node *node);
