/* Requests, batches and samples as JSON, a page at a time. Times are seconds into the session. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param request_page_params[], batch_page_params[], sample_page_params[];

int page_write_requests(struct session *session, const json_t *params, FILE *out,
                        struct error *error);
int page_write_batches(struct session *session, const json_t *params, FILE *out,
                       struct error *error);
int page_write_samples(struct session *session, const json_t *params, FILE *out,
                       struct error *error);
