/* At level=operator: which workers are told to run their profiler, and how. */
#pragma once

#include "collect/agents/peer.h"

#define TICKET_SIZE 33
/* A process's facts in the session. The first is there for each worker that got an order. */
#define FACT_OPERATORS_STATE "operators.state"

struct capture;
struct start;

struct operator_order {
    char ticket[TICKET_SIZE]; /* a secret, which admits the worker's reports to this session */
    int64_t process;          /* its row in the session */
    struct ucred credentials;
    int64_t rank; /* negative: none */
};

/* Whether it is among the workers whose operators or kernels the window wants. */
bool orders_is_chosen(const struct start *start, const struct peer *peer);

/* Before the agent is told of the window. False if it gets no order. */
bool orders_give(struct capture *capture, struct peer *peer, uint32_t source);

/* States facts about the worker, if the session still takes any. Takes `facts` over. */
void orders_note_facts(struct capture *capture, const struct operator_order *order, json_t *facts);

/* Of ranks that were asked for and are not there. */
void orders_warn_of_start(struct capture *capture);
