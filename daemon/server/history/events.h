/* What happened in a range of the history: firings, and what the instances' rosters show. */
#pragma once

#include "collect/history/reading.h"

/* Adds "events", and the "settings" at the range's end of each instance that is a key of `served`.
 */
int events_add(json_t *answer, sqlite3 *db, struct wall_range range, const char *instance,
               const json_t *served);

/* Then adds "changed_settings": how those differ from the settings at `then_s`. */
int events_compare_settings(json_t *answer, sqlite3 *db, int64_t then_s, const char *instance);
