/* What other settings or another load would do, from a replay of the session's own requests. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param plan_params[];

/* Where the session cannot tell, the answer has the reason in "cannot_tell", and no prediction. */
int plan_build(struct session *session, const json_t *params, json_t **ret, struct error *error);
