/* Opening and closing a window, as `start` and `stop` do. `run` does both. */
#pragma once

#include "cli/verb.h"

/* Prints the daemon's warnings, and gives its reply. */
int window_open(const struct invocation *call, json_t **ret, struct error *error);

/* Prints the summary, and gives an exit status. With an `id`, closes that session and no other. */
int window_close(const struct invocation *call, const char *id, struct error *error);
