/* Opening and closing a window, as `start` and `stop` do. `run` does both. */
#pragma once

#include "cli/verb.h"

/* Prints the daemon's warnings, and gives its reply. */
int window_open(const struct invocation *call, json_t **ret, struct error *error);

/*
 * Prints the summary, and gives an exit status. With an `id`, closes that session and no other.
 * Sets `*ended_early` if the window had ended before it was asked to.
 */
int window_close(const struct invocation *call, const char *id, bool *ended_early,
                 struct error *error);

/* Says on stderr if the summary is of a window that ended early. `node` may be NULL. */
bool window_tell_early_end(const json_t *summary, const char *node);
