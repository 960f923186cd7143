/*
 * Which batch a rank's step computed. This is the one place that decides it: for a recording, for a
 * merge, which brings a scheduler together with its ranks on other nodes, and for an older format.
 *
 * A step belongs to a scheduler of its instance and data-parallel rank. Where both number their
 * steps, the number decides. Otherwise the step takes the oldest batch that was in flight as it
 * began and that its rank has not run yet.
 */
#pragma once

#include <stdbool.h>

#include "base/auto.h"
#include "session/value.h"

/*
 * For queries: the schedulers `s`, in the processes `h`, that the process `p`, which is ?1, may be
 * working for. A restarted engine keeps its instance, but its new ranks never had the old
 * scheduler.
 */
// clang-format off
#define DP_RANK(of) "(SELECT value FROM process_facts WHERE process = " of ".id AND key = 'dp_rank')"
#define SCHEDULERS_OF_PROCESS \
    "FROM processes p CROSS JOIN schedulers s CROSS JOIN processes h ON h.id = s.process " \
    "WHERE p.id = ?1 AND iif(EXISTS (SELECT 1 FROM schedulers WHERE process = ?1), h.id = ?1, " \
    "  h.instance = p.instance AND coalesce(" DP_RANK("h") " = " DP_RANK("p") ", 1) " \
    "  AND coalesce(p.joined_ns <= h.left_ns, 1) AND coalesce(h.joined_ns <= p.left_ns, 1)) "
// clang-format on

struct found_batch {
    int64_t id;              /* 0 if there is none, or no telling */
    int64_t scheduler, step; /* its key */
};

struct batch_finder;

/* NULL without memory. Free it before the database is closed. */
struct batch_finder *batch_finder_new(sqlite3 *db);
void batch_finder_free(struct batch_finder *finder);
DEFINE_AUTO(batch_finder)

/* Turns to a process's steps; also after the tables have grown. False if it has no scheduler. */
bool batch_finder_select(struct batch_finder *finder, int64_t process);

/* Steps must come in the order of their starts. `engine_step` may be UNKNOWN. */
struct found_batch batch_finder_find(struct batch_finder *finder, int64_t engine_step,
                                     int64_t start_ns);
/* The rank has run that batch, so no later step gets it or an earlier one. */
void batch_finder_take(struct batch_finder *finder, const struct found_batch *batch);

/* The process has run none of its batches after all. */
void batch_finder_rewind(struct batch_finder *finder, int64_t process);

/* SQLITE_OK, or the first failure, since which nothing has been found. */
int batch_finder_status(const struct batch_finder *finder);

/* Defines the SQL function batch_of(0, process, start_ns), for rows in the order of those two. */
int batch_finder_lend(sqlite3 *db);
