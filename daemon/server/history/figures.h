/* A rollup as GET /history shows it. */
#pragma once

#include "collect/history/reading.h"

/* NULL without memory. */
json_t *figures_describe(const struct rollup *rollup, struct wall_range range);
/* Gives each latency of those figures its "bins". */
void figures_add_bins(json_t *figures, const struct rollup *rollup);

/* Those of a whole range, which is widened to the edges of the rows that are kept. */
int figures_read(sqlite3 *db, struct wall_range range, const char *instance, json_t **ret);
