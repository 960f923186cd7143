/* Two sides of one or more runs each: what differs, by how much, and whether B passes its gates. */
#pragma once

#include "compare/run.h"

#define COMPARE_RUNS_MAX 32

struct compared_side {
    struct compared_run runs[COMPARE_RUNS_MAX];
    size_t count;
};

struct gate {
    int metric; /* in compared_metrics */
    double limit_pct;
};

/* From METRIC:PERCENT. */
int gate_parse(struct gate *ret, const char *text, struct error *error);

/* `ret_result` is that of the worst gate. NULL without memory. */
json_t *compare_sides(const struct compared_side *a, const struct compared_side *b,
                      const struct gate *gates, size_t gate_count, enum gate_result *ret_result);

/* For this folder's files. */
struct difference compare_metric(const struct compared_side *a, const struct compared_side *b,
                                 int metric);
