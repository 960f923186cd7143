/* Merging, as `merge` does it. `stop` and `run` do it too, with -o. */
#pragma once

#include "cli/remote/fleet.h"

extern const struct param merge_output_options[];

int merge_check_output(const struct invocation *call, struct error *error);

/* Fetches the sessions that the nodes have adopted, merges them and prints the summary. */
int merge_fleet(struct fleet *fleet, const struct invocation *call, struct error *error);
