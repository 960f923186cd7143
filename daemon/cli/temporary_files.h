/* Bounds the files in which SQLite sorts. It has no such limit of its own. */
#pragma once

#include <sqlite3.h>
#include <stdint.h>

/* Applies to the databases that are opened after this. */
void temporary_files_count(void);

/*
 * A write then fails with SQLITE_FULL if those files would together exceed `size`, or half of the
 * space that is free in their folder. Returns the lower of the two.
 */
int64_t temporary_files_limit(sqlite3 *db, int64_t size);
