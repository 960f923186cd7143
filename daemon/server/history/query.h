/* A question to the history, and its answer: the JSON of GET /history, less what the daemon adds.
 */
#pragma once

#include "base/params.h"
#include "collect/history/reading.h"

extern const struct param history_params[];

struct history_query {
    struct wall_range range, baseline; /* the latter is empty if it is to be what is usual */
    int64_t interval_s;                /* or 0 */
    int64_t max_intervals;
    const char *instance; /* NULL for all */
    bool wants_bins;
    json_t *answer; /* the caller frees it */
};

/* It refers to `params`. */
int history_query_parse(struct history_query *ret, const json_t *params, int64_t now_s,
                        struct error *error);

/* A history_reader. It widens the range to the edges of the rows that are kept. */
int history_query_answer(void *query, sqlite3 *db);
