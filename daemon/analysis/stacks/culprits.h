/*
 * Who took a profile's time. A library works for its caller, so its time goes to the innermost
 * function of the engine's or the user's: one that copies a large object is not lost among the
 * dozen functions of `copy`.
 */
#pragma once

#include "analysis/stacks/profile.h"

struct culprit {
    double time_ns;
    const struct stack_kind *kind; /* its most usual stack */
    int32_t call;                  /* in that stack */
    int64_t samples;               /* a late one stands for more time than the rest */
    bool is_in_library;            /* most of its time was in that stack's innermost function */
};

typedef VECTOR(struct culprit) culprits;

/* Replaces those in `found`, with the costliest first. False without memory. */
bool culprits_find(const struct profile *profile, culprits *found);

/* As function_describe(), with "ms", "state" and, for a library's function, "called_by". */
json_t *culprit_describe(const struct call_tree *tree, const struct culprit *culprit);
