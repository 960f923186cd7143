/*
 * The history's tables. They exist twice on one connection: as `disk`, which is the file, and as
 * `main`, in memory, for what has yet to be saved. Readers see both, so the minute in progress and
 * whatever a full disk has refused need no code of their own.
 *
 * Each minute is added to a row of each tier, and finer tiers expire sooner. A tier loses whole
 * hours at a time. These functions return SQLite's status.
 */
#pragma once

#include "base/moment.h"
#include "collect/history/entries.h"
#include "session/value.h"

#define HISTORY_FORMAT 1
#define HISTORY_APPLICATION_ID 0x6e707568 /* "npuh" */

#define TIER_COUNT 3

/* The finest first. */
extern const struct tier {
    int64_t span_s;
    int64_t hours;       /* that it keeps */
    int64_t least_hours; /* that it keeps in a full file, before the next tier loses any */
} tiers[TIER_COUNT];

/* Runs statements whose text is made by sqlite3_mprintf(). */
int tables_execute(sqlite3 *db, const char *format, ...);
/* The same for one that gives an integer. With no row, or NULL, `*ret` stays as it is. */
int tables_integer(sqlite3 *db, int64_t *ret, const char *format, ...);

/* Opens a connection that has `main`. */
int tables_open(sqlite3 **ret);
int tables_create(sqlite3 *db, const char *schema);

int tables_insert(sqlite3 *db, const struct history_entry *entry);
/* Moves all that `main` has to `disk`. */
int tables_move(sqlite3 *db);
/* Deletes what has expired, if `checks_ages`, and then the least needed until `max_bytes` is met.
 */
int tables_prune(sqlite3 *db, const char *schema, int64_t now_s, int64_t max_bytes,
                 bool checks_ages);
