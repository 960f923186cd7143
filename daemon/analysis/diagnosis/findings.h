/* Why serving was slow: the verdict, the ledger, the findings, and what could not be checked. */
#pragma once

#include "analysis/diagnosis/deployment.h"
#include "analysis/diagnosis/preparation.h"
#include "analysis/filter.h"

extern const struct param findings_params[];

int findings_build(struct session *session, const json_t *params, json_t **ret,
                   struct error *error);

/* Scans the samples, and keeps those that the rules read. */
int findings_load_gauges(struct gauges **ret, struct counters **ret_counters,
                         struct session *session, struct error *error);

struct diagnosis_input {
    struct preparation *preparation;
    const struct workload *workload;
    const struct gauges *gauges;
    struct range scope;
    bool skips_rules; /* only the ledgers are then of use */
    bool is_awaited;  /* a stop may be waiting for it */
};

int findings_build_from(const struct diagnosis_input *input, json_t **ret, struct error *error);

/*
 * Loads the replica's steps, and lets the rules of root causes, such as a lowered clock, claim
 * their part of each. The deployment needs its gauges.
 */
int findings_claim(struct deployment *deployment, struct replica *replica, struct error *error);
