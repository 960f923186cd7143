/* A session over time: rates, latencies, load and counters in equal intervals. */
#pragma once

#include "analysis/tokens.h"
#include "base/params.h"

extern const struct param timeline_params[];

/* {"interval_s", "simulated", "intervals": [...]}. `params` may be NULL. */
int timeline_build(struct session *session, const json_t *params, json_t **ret,
                   struct error *error);

/* A few short rows over the whole session, for the summary. */
int timeline_sketch(const struct workload *workload, struct tokens *tokens, json_t **ret,
                    struct error *error);
