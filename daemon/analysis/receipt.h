/* The receipt: what was produced, stored and dropped, and all that a reader could trip over. */
#pragma once

#include "analysis/counters.h"
#include "analysis/figures.h"

/* `counters` have been scanned; `requests` are the whole session's. */
int receipt_build(struct session *session, const struct request_figures *requests,
                  const struct counters *counters, json_t **ret, struct error *error);

/* How each worker stands that was told to record operators. */
int receipt_operator_captures(struct session *session, json_t **ret, struct error *error);
