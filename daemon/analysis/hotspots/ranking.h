/* Functions by their own and their total time. */
#pragma once

#include "analysis/hotspots/selection.h"

/*
 * {"functions", "function_count", "time_ms", "idle_ms", "samples", "steps", "duration_s",
 * "processes"}, with the first `limit` functions by own time, or by total time.
 */
int ranking_build(struct session *session, const json_t *params, bool is_by_total, size_t limit,
                  json_t **ret, struct error *error);
