/* What the rules reported, on its way to becoming a ranked list of root causes. */
#pragma once

#include "analysis/diagnosis/rule.h"

struct verdict {
    const struct rule *rule;
    const struct replica *replica;
    enum severity severity;
    struct cost cost;
    json_t *title, *evidence;
    json_t *advice;             /* a sentence before the rule's remedies, or NULL */
    const struct verdict *root; /* that explains it, or NULL */
};

struct verdicts {
    VECTOR(struct verdict) all;
};

void verdicts_clear(struct verdicts *verdicts);

/* The findings, the costliest first. NULL without memory. */
json_t *verdicts_describe(struct verdicts *verdicts, const struct deployment *deployment);

/* Whether `word` is among the space-separated `words`, which may be NULL. */
bool words_have(const char *words, const char *word);
