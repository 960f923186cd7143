/* GET /sessions/{id}/hotspots: where Python's time went, or how that differs from a baseline. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param hotspots_params[];

/* A parameter such as baseline_rank makes it a difference within the session. */
int hotspots_build(struct session *session, const json_t *params, json_t **ret,
                   struct error *error);

/* The difference from another session. */
int hotspots_compare(struct session *baseline, struct session *session, const json_t *params,
                     json_t **ret, struct error *error);

/*
 * The same in two stages, for a caller that has one session open at a time. The second gives the
 * few functions whose own time changed by far more than sampling explains, each with its "unit".
 * It is NULL without memory.
 */
int hotspots_read_side(struct session *session, const json_t *params, json_t **ret,
                       struct error *error);
json_t *hotspots_changes(const json_t *baseline, const json_t *side);
