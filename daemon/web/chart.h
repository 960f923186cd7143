/*
 * A stretch of a session, reduced to what a screen can show. Time is cut into equal slices, and
 * each keeps its extremes and its longest request and batch, so that no spike is averaged away.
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

static inline bool chart_holds(const struct chart *chart, int64_t time_ns)
{
    return time_ns >= chart->from_ns && time_ns <= chart->to_ns;
}

/* Which of `count` slices has that time, or is the nearest to it. */
static inline size_t chart_slice(const struct chart *chart, int64_t time_ns, size_t count)
{
    double share = (double)(time_ns - chart->from_ns) / (double)(chart->to_ns - chart->from_ns);

    return (size_t)fmin(fmax(share * (double)count, 0), (double)count - 1);
}

int chart_add_series(struct chart *chart, struct error *error);
int chart_add_requests(struct chart *chart, struct error *error);
int chart_add_batches(struct chart *chart, struct error *error);
