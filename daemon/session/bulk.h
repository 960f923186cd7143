/* Rows that wait to go into one table, many to a statement, which costs more than a row does. */
#pragma once

#include <stdbool.h>

#include "session/value.h"

#define BULK_ROWS 128
#define BULK_COLUMNS_MAX 12

enum bulk_table {
    BULK_SAMPLES,
    BULK_OPERATORS,
    BULK_SLICES,
    BULK_TRACK_VALUES,
    BULK_TABLE_COUNT
};

struct bulk {
    enum bulk_table table;
    sqlite3_stmt *insert_all, *insert_one;
    size_t rows;
    struct value values[BULK_ROWS * BULK_COLUMNS_MAX];
};

static inline bool bulk_is_full(const struct bulk *bulk)
{
    return bulk->rows == BULK_ROWS;
}

/* Room for one row's values, if it is not full. They must be numbers. */
struct value *bulk_append(struct bulk *bulk);

/* Returns SQLite's status. The rows stay until bulk_empty(). */
int bulk_insert(struct bulk *bulk, sqlite3 *db);

static inline void bulk_empty(struct bulk *bulk)
{
    bulk->rows = 0;
}

/* Empties it, and lets go of the database. */
void bulk_clear(struct bulk *bulk);
