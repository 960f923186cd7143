/* A limit on how much worse B may be, and what the runs say of it. */
#pragma once

#include "analysis/compare/run.h"

struct gate {
    int metric; /* in compared_metrics */
    double limit_pct;
};

/* From METRIC:PERCENT. */
int gate_parse(struct gate *ret, const char *text, struct error *error);

/* That of each interval, so that `count` gates together err no more than CONFIDENCE allows. */
double gates_confidence(size_t count);

/*
 * Adds the result to `row`. `difference` is at `confidence`. A `doubt` is a reason to give no
 * verdict, whatever the figures are.
 */
enum gate_result gate_judge(const struct gate *gate, const struct difference *difference,
                            double confidence, const char *doubt, json_t *row);
