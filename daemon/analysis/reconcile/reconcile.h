/* A load tester's result beside the server's view of the same requests. */
#pragma once

#include "base/params.h"
#include "session/session.h"

extern const struct param reconcile_params[];

/* `path` is the tester's file. docs/compare.md describes the answer. */
int reconcile_build(struct session *session, const char *path, const json_t *params, json_t **ret,
                    struct error *error);
