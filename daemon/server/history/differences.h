/* Which figures of a range of the history differ from others' by more than chance would explain. */
#pragma once

#include <jansson.h>

#include "collect/watch/models.h"

#define FIGURE_PATH_SIZE 64
#define SPREAD_RANGES_MIN 3
#define SPREAD_RANGES_MAX 12

/* As ledger/ttft_ms/kv_full, which names a figure just as ttft_ms/p99 does. Returns `path`. */
const char *cause_path(char path[static FIGURE_PATH_SIZE], enum ledger_phase phase,
                       enum cause cause);

/* Both are NAN unless enough of the ranges have that figure. */
struct spread {
    double median, deviation; /* the latter is a standard one, and no outlier moves it */
};

struct spread figure_spread(const json_t *ranges, const char *path);

/*
 * An array of {"figure", "value", "usual", "message"}. `earlier` has the ranges of which `usual` is
 * the median, or is NULL if that is a baseline.
 */
json_t *differences_find(const json_t *total, const json_t *usual, const json_t *earlier);
