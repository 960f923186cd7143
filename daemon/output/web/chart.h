/*
 * A stretch of a session, reduced to what a screen can show. Time is cut into equal slices, and
 * each keeps its extremes, so that no spike is averaged away.
 */
#pragma once

#include <stdio.h>

#include "base/params.h"
#include "session/session.h"

extern const struct param chart_params[];

int chart_build(struct session *session, const json_t *params, json_t **ret, struct error *error);
int chart_write(struct session *session, const json_t *params, FILE *out, struct error *error);
