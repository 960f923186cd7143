/*
 * A vendor's SQLite file, which is not trusted. Its tables and columns come and go with versions,
 * so queries read views of our own, which have every column: one that the file lacks is NULL, and a
 * table that it lacks is empty.
 */
#pragma once

#include "import/operators/loader.h"

/* The view is "v_" and the table's name. `columns` is as "a b|c d"; "b|c" is b, or else c as b. */
struct database_table {
    const char *name, *columns;
};

/* A query and what takes its rows; or, with nothing to take them, any statements. */
struct database_pass {
    void (*take)(struct loader *loader, sqlite3_stmt *row);
    const char *sql;
};

/* Both lists end with an empty item. For the progress, this is `share` of the file. */
int database_read(struct loader *loader, const char *path, const struct database_table *tables,
                  const struct database_pass *passes, double share, struct error *error);

/* False too if it cannot be read. */
bool database_has_operators(const char *path);

/* In a query: the text that a number stands for. */
#define STRING(id) "(SELECT value FROM temp.strings WHERE strings.id = " id ")"

/* Without what strview_trim() takes off. */
struct strview column_text(sqlite3_stmt *row, int column);

/* NULL is UNKNOWN. */
int64_t column_integer(sqlite3_stmt *row, int column);
/* As strview_index(). */
int64_t column_index(sqlite3_stmt *row, int column);
