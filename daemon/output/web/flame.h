/* A flame graph of the Python stacks that a question selects, cut to what a screen can show. */
#pragma once

#include "base/params.h"
#include "session/session.h"

/* Takes selection_params. */
int flame_build(struct session *session, const json_t *params, json_t **ret, struct error *error);
