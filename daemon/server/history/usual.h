/* What a range of the history is held against. */
#pragma once

#include "collect/history/reading.h"

/*
 * Adds "basis", "usual" and "differences" to an answer that has its "total". Unless a baseline is
 * given, what is usual is the median of earlier ranges that are like it.
 */
int usual_add(json_t *answer, sqlite3 *db, struct wall_range range, struct wall_range baseline,
              const char *instance);
