/* What could explain a difference, other than the thing that is being compared. */
#pragma once

#include "analysis/compare/compare.h"

struct caveats {
    bool is_incomplete; /* a session ended early, or lost events */
    bool lacks_power;
    bool is_confounded;
};

/* Appends a text to `warnings` for each, and for what else a reader should know. */
struct caveats caveats_find(const struct compared_side *a, const struct compared_side *b,
                            json_t *warnings);

/* Whether `metric` holds, in some runs, a wait that other runs report apart. */
bool caveats_mean_unlike(const struct compared_side *a, const struct compared_side *b,
                         const struct compared_metric *metric);

/* Why a gate on this metric can give no verdict, or NULL. */
const char *caveats_doubt(const struct caveats *caveats, const struct compared_metric *metric);

/* The versions and settings that differ, in any run: an array of {"what", "a", "b"}. */
json_t *caveats_list_changes(const struct compared_side *a, const struct compared_side *b);
