/* What the rules reported, on its way to becoming a ranked list of root causes. */
#pragma once

#include "analysis/diagnosis/rule.h"

struct verdict {
    const struct rule *rule;
    const struct replica *replica;
    int phase; /* an index in the workload, or SCOPE_ANY */
    enum severity severity;
    struct cost cost;
    json_t *title, *evidence;   /* the former is an array of sentences */
    json_t *advice;             /* a sentence before the rule's remedies, or NULL */
    bool is_advice_whole;       /* that sentence is for most of the cost, so they would distract */
    bool stands_alone;          /* root causes have left a third of its loss in the ledger */
    const struct verdict *root; /* that explains it, or NULL */
};

struct verdicts {
    VECTOR(struct verdict) all;
};

void verdicts_clear(struct verdicts *verdicts);

/* Whether any from that index on is more than a note. */
bool verdicts_warn(const struct verdicts *verdicts, size_t first);

/* Before they are ranked. */
void verdicts_drop(struct verdicts *verdicts, size_t first, size_t end);

/* Finds out which are only effects of others. */
void verdicts_rank(struct verdicts *verdicts);

/*
 * The findings of a phase, or of SCOPE_ANY: warnings before notes, and then the costliest first.
 * NULL without memory.
 */
json_t *verdicts_describe(const struct verdicts *verdicts, const struct deployment *deployment,
                          int phase);
