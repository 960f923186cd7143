/* Aligned columns on stdout. What is unknown shows as "-". */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/json.h"

struct table;

/* The first row is the heading. NULL without memory. */
struct table *table_new(size_t column_count);
void table_free(struct table *table);
DEFINE_AUTO(table)

/*
 * Fills the next cell. A column that holds a number is aligned to the right. A long table is
 * printed as it grows, so it takes bounded memory. False without memory.
 */
bool table_add(struct table *table, const char *text, bool is_number);

/* Prints the rows that are left. */
void table_flush(struct table *table);

/* A table of JSON objects. */

#define CELL_SIZE 512

/* Writes a value that is not null. */
typedef void cell_format(const json_t *value, char cell[static CELL_SIZE]);

/* A list of columns ends with one that has no title. */
struct column {
    const char *title;
    const char *path;    /* as "ttft_ms/p50"; "" is the row itself */
    cell_format *format; /* NULL: cell_plain */
    bool is_optional;    /* left out when no row has a value */
};

void table_print(const struct column *columns, const json_t *rows);

/* What that prints for one row, in the user's language. */
const char *column_cell(const struct column *column, const json_t *row,
                        char cell[static CELL_SIZE]);

cell_format cell_plain;   /* text as it is; numbers to the digits that matter; lists; pairs */
cell_format cell_whole;   /* a number without its fraction */
cell_format cell_percent; /* of a share from 0 to 1 */
cell_format cell_seconds; /* as 12.3 s, 5m 07s or 2h 03m */
cell_format cell_bytes;   /* as 1.5 MiB */
cell_format cell_minute;  /* as the next, but as 01-31 12:00 */
cell_format cell_time;    /* from RFC 3339 to local time */

/* The local time, as 03:12:07, so many seconds after a moment. */
const char *time_of_day(const json_t *rfc3339, double later_s, char cell[static CELL_SIZE]);

/* The value at `path` as text, for a sentence. It lasts to the end of the enclosing block. */
#define CELL(root, path, format) cell_at(root, path, format, (char[CELL_SIZE]){ 0 })
const char *cell_at(const json_t *root, const char *path, cell_format *format,
                    char cell[static CELL_SIZE]);
