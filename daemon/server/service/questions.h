/*
 * Questions about sessions: who computes their answers, and when.
 *
 * A question first goes to a quick thread, which answers it if the session is small or the answer
 * is kept. Otherwise it joins a computation of the same answer, or begins one. Analyses of large
 * sessions run one at a time and yield the processor, so however many ask, the daemon needs the
 * memory of one. A computation ends when all who asked for it have hung up.
 *
 * The summary of a window that has just closed has threads of its own, and waits for no reader.
 */
#pragma once

#include <sys/queue.h>

#include "base/loop.h"
#include "output/product.h"
#include "session/store.h"

/* Put one in a structure of your own. It, and what it points to, must last until its answer. */
struct question {
    const struct product *product;
    const char *session;  /* as for store_resolve() */
    const char *baseline; /* if set, the product is made against that session */
    /* The product's; and with a baseline, the lists "reruns" and "baseline_reruns". */
    const json_t *params;
    int client_fd;
    bool is_urgent;
    /* If set, it is called on another thread once the session has been found. */
    void (*prepare)(struct question *question, const char *id);
    /* Called once, on the event loop. `text` is a JSON string for the sake of its refcount. */
    void (*answer)(struct question *question, int r, json_t *text, const struct error *error);

    struct computation *computation;
    struct hangup *hangup;
    LIST_ENTRY(question) link;
};

struct questions;

int questions_new(struct questions **ret, sd_event *event, struct store *store,
                  struct error *error);
/* Answers them all: those that wait for a turn, with an error. */
void questions_free(struct questions *questions);
DEFINE_AUTO(questions)

void questions_ask(struct questions *questions, struct question *question);
