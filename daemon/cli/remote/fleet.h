/*
 * Many daemons, driven at once. Each node goes through its steps by itself, and each call has a
 * deadline, so one that is down or frozen costs the others nothing.
 */
#pragma once

#include <sys/queue.h>

#include "cli/remote/node_list.h"
#include "cli/verb.h"

#define FLEET_ID_SIZE 64

extern const struct param nodes_options[];   /* --nodes and --timeout */
extern const struct param capture_options[]; /* --capture */

struct fleet_node;

/* Takes the answer to the node's last call. Unless it asks again, the node is done. */
typedef void fleet_step(struct fleet_node *node, json_t *answer);

struct fleet_node {
    struct fleet *fleet;
    const struct listed_node *entry;
    struct client_target target; /* the entry's, with the patience for the call under way */
    char session[FLEET_ID_SIZE], capture[FLEET_ID_SIZE]; /* empty until they are known */
    long place;                                          /* that its session was started under */
    bool was_open;
    json_t *answer;  /* the one to report */
    json_t *reading; /* of its clock: the best, or NULL */
    FILE *download;  /* if set, takes the next answer */
    bool has_failed;
    struct error error;
    char code[64]; /* of that error */

    fleet_step *next, *after_measuring;
    bool may_refuse;
    unsigned rounds;
    int64_t measuring_since_ns;
    STAILQ_ENTRY(fleet_node) link;
};

struct fleet {
    node_list list;
    VECTOR(struct fleet_node) nodes;
    char capture[FLEET_ID_SIZE]; /* empty if any will do */
    const json_t *params;        /* for the steps */
    struct client_pool *pool;
    size_t measuring;
    STAILQ_HEAD(, fleet_node) queue; /* of those that wait to be measured */
};

static inline bool fleet_is_wanted(const struct invocation *call)
{
    return json_object_get(call->options, "nodes");
}

/* Raises the limit on open files: a node takes a socket, a download and its session. */
void fleet_allow_descriptors(size_t nodes);

int fleet_new(struct fleet **ret, const struct invocation *call, struct error *error);
void fleet_free(struct fleet *fleet);
DEFINE_AUTO(fleet)

/* Sets off each node that has not failed, and returns when all are done. */
int fleet_run(struct fleet *fleet, fleet_step *first, struct error *error);

/* The step that asks nothing more. */
fleet_step fleet_done;

/* If the call fails, so does the node. */
void fleet_ask(struct fleet_node *node, const char *method, const char *route, const json_t *params,
               fleet_step *next);
/* As that, for work that may take minutes, of a node that has just shown that it answers. */
void fleet_ask_patiently(struct fleet_node *node, const char *method, const char *route,
                         const json_t *params, fleet_step *next);
/* As fleet_ask(), but a refusal only leaves `next` without an answer. */
void fleet_try(struct fleet_node *node, const char *method, const char *route, const json_t *params,
               fleet_step *next);
void fleet_fail(struct fleet_node *node, const char *code, const char *format, ...) PRINTF(3);

/* Sets `reading`, unless the daemon has no clock to tell. */
void fleet_measure(struct fleet_node *node, fleet_step *next);

/* Takes the first of these sessions that is of the capture. False if there is none. */
bool fleet_adopt(struct fleet_node *node, const json_t *sessions);
/* As that, among all that the node has stored; with none, the node fails. */
bool fleet_adopt_stored(struct fleet_node *node, const json_t *listing);

/* Chooses the latest capture, if none was given, and fails the nodes that hold another. */
void fleet_settle(struct fleet *fleet);

size_t fleet_count_failures(const struct fleet *fleet);
/* Names failed nodes on stderr. 0 if there is none, EXIT_INCONCLUSIVE if some, an error if all. */
int fleet_report(const struct fleet *fleet, struct error *error);
/* {"capture", "nodes":[{"name", "url", "session", "clock_bound_ms", "error", KEY: its answer}]} */
json_t *fleet_describe(const struct fleet *fleet, const char *key);
