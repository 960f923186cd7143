/* The workers of an operator window, whose operators reach the session after its stop. */
#pragma once

#include "cli/verb.h"

extern const struct param wait_options[];

/* Replaces `*summary` until none is awaited any more. Ctrl-C ends the command meanwhile. */
int awaiting_wait(json_t **summary, const json_t *params, struct error *error);

/* How the waits of one or more nodes came out. */
struct awaited {
    bool wants_operators;
    size_t workers, failures;
};

void awaiting_count(struct awaited *awaited, const json_t *summary);

/* The exit status, and why on stderr: a failure if a worker failed, inconclusive if none came. */
int awaiting_status(const struct awaited *awaited);
