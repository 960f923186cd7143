/* The workers of an operator window, whose operators reach the session after its stop. */
#pragma once

#include "cli/verb.h"

extern const struct param wait_options[];

/* Replaces `*summary` until none is awaited any more. Ctrl-C ends the command meanwhile. */
int awaiting_wait(json_t **summary, const json_t *params, struct error *error);

/* The exit status: a failure, said on stderr, if some worker's operators will never come. */
int awaiting_status(const json_t *summary);
