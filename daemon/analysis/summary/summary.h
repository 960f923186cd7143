/* The answer to "how did it go": the reply to POST /stop_profile. */
#pragma once

#include "analysis/filter.h"
#include "session/session.h"

extern const struct param summary_params[];

/* The same file and parameters always give the same summary. `params` may be NULL. */
int summary_build(struct session *session, const json_t *params, json_t **ret, struct error *error);

/* Its figures and its ledger are those of that part, as if marks stood at both ends of it. */
int summary_build_part(struct session *session, const json_t *params, struct range part,
                       json_t **ret, struct error *error);
