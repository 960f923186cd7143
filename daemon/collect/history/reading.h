/* What a history_reader can ask. Each returns SQLite's status. An `instance` is NULL for all. */
#pragma once

#include "collect/history/tables.h"

/* Finds the finest tier that has all that is left of a range, and widens that to its rows' edges.
 */
int history_round_range(sqlite3 *db, struct wall_range range, struct wall_range *ret,
                        const struct tier **ret_tier);

/* The range, without the time before its first row in that tier and after its last. */
int history_extent(sqlite3 *db, struct wall_range range, const struct tier *tier,
                   struct wall_range *ret);

struct history_scan {
    const char *instance;
    const struct tier *finest, *coarsest; /* the range's ends are edges of the first */
    /* Says where a row goes, which is NULL without memory. Rows come in the order of time. */
    struct rollup *(*rollup_for)(struct history_scan *scan, int64_t start_s);
    json_t *instances; /* if set, gets a key for each that has rows, whether it is chosen or not */
    size_t damaged;    /* rows that were left out */
};

/* Adds up the range from the coarsest rows that fit in it. */
int history_scan(sqlite3 *db, struct wall_range range, struct history_scan *scan);

/* Both give arrays of the entries' bodies, each with its "time" in Unix ms and its "instance". */

/* The latest `count` in the range, by their times. An instance's include the node's. */
int history_events(sqlite3 *db, struct wall_range range, const char *instance, int count,
                   json_t **ret);
/* All before `until_s`, in the order in which they were entered. */
int history_rosters(sqlite3 *db, int64_t until_s, const char *instance, json_t **ret);
