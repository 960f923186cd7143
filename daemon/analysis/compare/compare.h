/* Two sides of one or more runs each: what differs, by how much, and whether B passes its gates. */
#pragma once

#include "analysis/compare/gate.h"
#include "base/params.h"

extern const struct param compare_params[];

/* Those of A's runs, from those of the comparison. B's are the latter. NULL without memory. */
json_t *compare_baseline_params(const json_t *params);

struct compared_side {
    struct compared_run runs[COMPARE_RUNS_MAX];
    size_t count;
};

/* Reads one more run. It refuses a session that the side has already. */
int compared_side_add(struct compared_side *side, struct session *session, const json_t *params,
                      struct error *error);
void compared_side_clear(struct compared_side *side);

/* `ret_result` is that of the worst gate. NULL without memory. */
json_t *compare_sides(const struct compared_side *a, const struct compared_side *b,
                      const struct gate *gates, size_t gate_count, enum gate_result *ret_result);

/* For this folder's files. */
struct difference compare_metric(const struct compared_side *a, const struct compared_side *b,
                                 int metric);

typedef struct estimate run_figure(const struct compared_run *run, const void *context);

struct difference compare_figure(const struct compared_side *a, const struct compared_side *b,
                                 run_figure *figure, const void *context);

/* A row of the comparison. `sign` is 1 if more is worse, and 0 if there is no verdict. */
json_t *compare_describe(const char *name, struct difference difference, int sign);
