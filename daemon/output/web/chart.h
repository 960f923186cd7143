/*
 * A stretch of a session, reduced to what a screen can show. Time is cut into equal slices, and
 * each keeps its extremes, so that no spike is averaged away.
 */
#pragma once

#include <stdio.h>

#include "analysis/workload.h"
#include "base/params.h"

extern const struct param chart_params[];

int chart_build(struct session *session, const json_t *params, json_t **ret, struct error *error);
int chart_write(struct session *session, const json_t *params, FILE *out, struct error *error);

/* The rest is for this folder's files. */
struct chart {
    struct session *session;
    const struct workload *workload;
    int64_t from_ns, to_ns; /* never the same */
    size_t points, rows;
    json_t *answer;
};

int chart_add_series(struct chart *chart, struct error *error);
int chart_add_requests(struct chart *chart, struct error *error);
int chart_add_batches(struct chart *chart, struct error *error);
