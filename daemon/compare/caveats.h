/* What could explain a difference, other than the thing that is being compared. */
#pragma once

#include "compare/compare.h"

/* Appends texts to `warnings`. Returns whether any of them makes a gate's answer unsafe. */
bool caveats_find(const struct compared_side *a, const struct compared_side *b, json_t *warnings);

/* The versions and settings that differ: an array of {"what", "a", "b"}. */
json_t *caveats_list_changes(const struct compared_side *a, const struct compared_side *b);
