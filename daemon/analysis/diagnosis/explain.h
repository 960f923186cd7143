/* One request's life, as parts that add up to the whole. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param explain_params[];

/* With "request", that request's explanation; otherwise {"requests": [the slowest]}. */
int explain_build(struct session *session, const json_t *params, json_t **ret, struct error *error);
