/* Times on the wall clock, in Unix seconds, and as people type them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define MINUTE_S INT64_C(60)
#define HOUR_S (60 * MINUTE_S)
#define DAY_S (24 * HOUR_S)

#define MOMENT_TEXT_MAX 80
#define MOMENT_MAX_S 7258118400LL /* the year 2200, whose nanoseconds still fit in 64 bits */

/* It includes its start, and not its end. */
struct wall_range {
    int64_t from_s, to_s;
};

static inline int64_t round_down(int64_t time, int64_t unit)
{
    return time - (time % unit + unit) % unit;
}

static inline int64_t round_up(int64_t time, int64_t unit)
{
    return round_down(time + unit - 1, unit);
}

/*
 * Each end is one of these, in the local time zone unless it names another:
 *
 *   now   2h   90m ago   1 day 2 hours           an age
 *   03:00   3:30pm                               the latest such time; as the end, after a start
 *                                                that is no age, the first that follows it
 *   today   yesterday   monday   2026-01-31      a day, with or without a time; as the end and
 *   last night                                   without a time, all of it
 *   2026-01-31T03:00:00+08:00   1769799600       RFC 3339 and Unix time
 *
 * Without `to`, a range lasts `length_s`, but no longer than to `now_s` and its second; and a day
 * is all of that day. Without `from`, it is the hour before its end.
 */
int wall_range_parse(struct wall_range *ret, const char *from, const char *to, int64_t now_s,
                     int64_t length_s, struct error *error);

/*
 * From the parameters "from" and "to", and "baseline_from" and "baseline_to". The baseline is empty
 * if neither is given. Without its end, it is as long as the range, but does not run into it;
 * and without its start, it is as long too.
 */
int wall_ranges_parse(struct wall_range *range, struct wall_range *baseline, const json_t *params,
                      int64_t now_s, struct error *error);

/* As RFC 3339. */
json_t *json_of_time(int64_t unix_s);
