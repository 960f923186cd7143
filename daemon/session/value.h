/* What goes into a column. */
#pragma once

#include <sqlite3.h>
#include <stddef.h>
#include <stdint.h>

/* An integer that is stored as NULL. */
#define UNKNOWN INT64_MIN

struct value {
    int type; /* SQLITE_INTEGER and so on */
    int size; /* of a blob */
    union {
        int64_t integer;
        double real;
        const void *bytes;
    };
};

#define INTEGER(x) ((struct value){ SQLITE_INTEGER, .integer = (x) })
#define REAL(x) ((struct value){ SQLITE_FLOAT, .real = (x) }) /* NAN is NULL */
#define TEXT(x) ((struct value){ SQLITE_TEXT, .bytes = (x) }) /* NULL is NULL */
#define BLOB(x, n) ((struct value){ SQLITE_BLOB, (n), .bytes = (x) })

static inline void value_bind(sqlite3_stmt *statement, int index, const struct value *value)
{
    if (value->type == SQLITE_INTEGER && value->integer != UNKNOWN)
        sqlite3_bind_int64(statement, index, value->integer);
    else if (value->type == SQLITE_FLOAT)
        sqlite3_bind_double(statement, index, value->real);
    else if (value->type == SQLITE_TEXT && value->bytes)
        sqlite3_bind_text(statement, index, value->bytes, -1, SQLITE_STATIC);
    else if (value->type == SQLITE_BLOB)
        sqlite3_bind_blob(statement, index, value->bytes, value->size, SQLITE_STATIC);
    else
        sqlite3_bind_null(statement, index);
}

/* Runs a statement with these as its parameters. Returns SQLite's status. */
static inline int values_run(sqlite3_stmt *statement, const struct value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        value_bind(statement, (int)i + 1, &values[i]);

    int status = sqlite3_step(statement);
    sqlite3_reset(statement);
    return status;
}
