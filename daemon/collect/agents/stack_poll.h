/* Asks the agents for their threads' stacks as they are now. It needs no window, and changes none.
 */
#pragma once

#include "collect/agents/peer.h"

LIST_HEAD(stack_polls, stack_poll);

struct stack_query {
    const json_t *params; /* with "instances", only those; it must last until the answer */
    int64_t timeout_ns;
    /* Takes over {"threads", "warnings"}, which is NULL without memory. */
    void (*answer)(void *context, json_t *result);
    void *context;
};

/* On success it answers once: when each agent has reported or left, or after the timeout. */
int stack_polls_start(struct stack_polls *polls, sd_event *event, struct peers *peers,
                      const struct stack_query *query, struct error *error);

/* Takes a CONTROL_STACKS message's records, which must be aligned. NULL: the peer is leaving. */
void stack_polls_take(struct stack_polls *polls, struct peer *peer, const char *records,
                      size_t size);
