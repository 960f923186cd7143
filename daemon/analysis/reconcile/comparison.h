/* What is known once both sides have been read and matched. */
#pragma once

#include "analysis/reconcile/breakdown.h"
#include "analysis/reconcile/match.h"

struct comparison {
    struct load_test *test;
    timed_requests served; /* every request of the session that was seen whole and succeeded */
    struct match match;
    struct figures server; /* of match.chosen */
    struct {
        size_t before, during, after; /* served, but not the test's */
        size_t partial, unsuccessful; /* cut by the window; aborted or failed */
    } others;
};

/* Whether every request and output token of the client's was found. */
bool comparison_counts_agree(const struct comparison *comparison);

/* An array of sentences that account for what differs. `breakdown` may be JSON's null. */
json_t *comparison_explain(const struct comparison *comparison, const json_t *breakdown);
