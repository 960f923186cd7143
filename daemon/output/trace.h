/* Sessions as a trace in Chrome's JSON format, which Perfetto and MindStudio Insight open. */
#pragma once

#include <stdio.h>

#include "base/params.h"
#include "session/session.h"

/* A browser may not open a larger one. */
#define TRACE_VIEWER_LIMIT_BYTES (500 << 20)

/* from, to, instance and layers. */
extern const struct param trace_params[];

/*
 * One trace over all `sessions`, aligned by the wall-clock times at which their windows opened.
 * Time 0, for `from` and `to` as well, is the earliest of those. `params` may be NULL.
 */
int trace_write(struct session *const *sessions, size_t count, const json_t *params, FILE *out,
                struct error *error);

/* The same, gzipped. */
int trace_write_gzip(struct session *const *sessions, size_t count, const json_t *params, FILE *out,
                     struct error *error);
