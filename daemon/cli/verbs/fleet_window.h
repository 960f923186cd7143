/* start, stop, mark, recorder and status with --nodes. Each gives an exit status, as fleet_report()
 * does. */
#pragma once

#include "cli/remote/fleet.h"

/* Refuses the options that mean nothing without --nodes, and an output that cannot be written. */
int fleet_check_options(const struct invocation *call, struct error *error);

/* Prints only warnings and failures. */
int fleet_open(struct fleet *fleet, const struct invocation *call, struct error *error);
/* With -o, also merges. Sets `*ended_early` if any node's window had ended before it was asked to.
 */
int fleet_close(struct fleet *fleet, const struct invocation *call, bool *ended_early,
                struct error *error);

int fleet_start(const struct invocation *call, struct error *error);
int fleet_stop(const struct invocation *call, struct error *error);
int fleet_mark(const struct invocation *call, const json_t *params, struct error *error);
/* `change` is NULL to change nothing. */
int fleet_recorder(const struct invocation *call, const json_t *change, struct error *error);
int fleet_status(const struct invocation *call, struct error *error);
