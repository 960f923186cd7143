/* What a node's session holds of a capture over many nodes: three labels, and clock readings. */
#pragma once

#include "base/params.h"

#define FLEET_NODES_MAX 4096
#define FLEET_NAME_MAX 100

#define LABEL_CAPTURE "fleet.capture"
#define LABEL_NODE "fleet.node"
#define LABEL_PLACE "fleet.place" /* in the list of nodes, as 3/32 */

/*
 * A reading says that a node's monotonic clock showed `monotonic_us` when a reference clock showed
 * `reference_us`, give or take `bound_us`. It is a JSON object of these parameters, and is kept as
 * the host fact CLOCK_READING_PREFIX + `moment`.
 */
#define CLOCK_READING_PREFIX "clock_reading."
extern const struct param clock_reading_params[];

/* -EINVAL unless it has every parameter. */
int clock_reading_check(const json_t *reading, struct error *error);

/* Names the clocks that count from this machine's boot. */
const char *clock_name(void);
