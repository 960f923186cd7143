/* What a comparison comes to. */
#pragma once

#include "analysis/compare/compare.h"

/* B's ledger less A's, for a whole request. Empty unless every run has one. NULL without memory. */
json_t *why_describe(const struct compared_side *a, const struct compared_side *b);

/* Sets "conclusion", from "metrics" and the sides' ledgers. Negative without memory. */
int why_conclude(json_t *comparison, const struct compared_side *a, const struct compared_side *b);
