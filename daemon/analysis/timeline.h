/* A session over time: rates, latencies, load and counters in equal intervals. */
#pragma once

#include "analysis/tokens.h"
#include "base/params.h"

extern const struct param timeline_params[];

/* {"interval_s", "simulated", "intervals": [...]}. `params` may be NULL. */
int timeline_build(struct session *session, const json_t *params, json_t **ret,
                   struct error *error);

struct timeline;

/* A few short rows over the whole session, for the summary, which adds each run of tokens. */
int timeline_new_sketch(struct timeline **ret, const struct workload *workload,
                        struct error *error);
void timeline_add_run(struct timeline *timeline, const struct token_run *run);
json_t *timeline_describe_sketch(const struct timeline *timeline);
void timeline_free(struct timeline *timeline);
DEFINE_AUTO(timeline)
