/* Reading a session's rows. Numbers are clamped here, so that no later arithmetic overflows. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "proto/clock.h"
#include "session/session.h"

#define TIME_UNKNOWN INT64_MIN
#define TIME_MAX (INT64_C(1) << 60) /* 36 years, either side of the origin */
#define COUNT_UNKNOWN (-1)

static inline int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

static inline int64_t time_clamp(int64_t time_ns)
{
    return clamp(time_ns, -TIME_MAX, TIME_MAX);
}

static inline int64_t time_or(int64_t time_ns, int64_t fallback_ns)
{
    return time_ns != TIME_UNKNOWN ? time_ns : fallback_ns;
}

/* NAN unless both are known. */
static inline double elapsed_ms(int64_t from_ns, int64_t to_ns)
{
    if (from_ns == TIME_UNKNOWN || to_ns == TIME_UNKNOWN)
        return NAN;
    return (double)(to_ns - from_ns) / NS_PER_MS;
}

static inline double seconds(int64_t time_ns)
{
    return time_ns == TIME_UNKNOWN ? NAN : (double)time_ns / NS_PER_S;
}

static inline double count_or_nan(int64_t count)
{
    return count == COUNT_UNKNOWN ? NAN : (double)count;
}

static inline int64_t count_or_zero(int64_t count)
{
    return count == COUNT_UNKNOWN ? 0 : count;
}

/* NULL is TIME_UNKNOWN. */
int64_t value_time(sqlite3_value *value);
int64_t row_time(sqlite3_stmt *row, int column);
/* NULL and negative numbers are COUNT_UNKNOWN. */
int32_t row_count(sqlite3_stmt *row, int column);
/* A row of `nodes`, or 0. */
int16_t row_node(sqlite3_stmt *row, int column);
/* NULL and the infinities are NAN. */
double row_real(sqlite3_stmt *row, int column);

/* May be NULL, or ill-formed UTF-8. */
static inline const char *row_text(sqlite3_stmt *row, int column)
{
    return (const char *)sqlite3_column_text(row, column);
}

/* A repaired copy, in which NULL is empty. NULL without memory. */
char *row_copy_text(sqlite3_stmt *row, int column);

json_t *row_json(sqlite3_stmt *row, int column);

/* The first `count` columns, by their names. A name such as "simulated:bool" makes a boolean. */
json_t *row_object(sqlite3_stmt *row, int count);

/* Calls `add`, which is false without memory, for each row. */
typedef bool row_reader(void *context, sqlite3_stmt *row);
int rows_read(struct session *session, const char *sql, row_reader *add, void *context,
              struct error *error);

/* An array with an object for each row. `sql` may take `key` as ?1. */
int rows_objects(struct session *session, const char *sql, int64_t key, json_t **ret,
                 struct error *error);

/* One object, from rows of a name and a value. `sql` may take `key` as ?1. */
int rows_pairs(struct session *session, const char *sql, int64_t key, json_t **ret,
               struct error *error);

/*
 * The fastest way through millions of rows: `sql` selects the aggregate scan(?, COLUMN...), which
 * calls `add` with those columns of each. That is false without memory.
 */
int rows_scan(struct session *session, const char *sql,
              bool (*add)(void *context, sqlite3_value **columns), void *context,
              struct error *error);

/* The first column of the first row; 0 if there is none. */
int rows_integer(struct session *session, const char *sql, int64_t *ret, struct error *error);

/*
 * The index of `id` in an array that is sorted by an int64_t at the start of each item, or -1.
 * Immediate where ids are dense from 1, as in every file that the daemon writes.
 */
ptrdiff_t rows_search(const void *items, size_t count, size_t item_size, int64_t id);

#define rows_find(vector, wanted)                                                         \
    ((uint64_t)(wanted)-1 < (vector)->count && (vector)->items[(wanted)-1].id == (wanted) \
         ? (ptrdiff_t)(wanted)-1                                                          \
         : rows_search((vector)->items, (vector)->count, sizeof(*(vector)->items), wanted))
