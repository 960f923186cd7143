/* SQLite files that come from elsewhere: sessions, and the databases of other tools. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>

#include "base/auto.h"

/*
 * Opens another tool's file, untrusted, and writes nothing to it or beside it. Returns SQLite's
 * status. `ret` is to be closed even after a failure, for it has the message.
 */
int foreign_open(sqlite3 **ret, const char *path);

/* Whether it has the table, and the column unless that is NULL. */
bool foreign_has(sqlite3 *db, const char *table, const char *column);

/* `path` as a URI with this query. From malloc(), or NULL. */
char *foreign_uri(const char *path, const char *query);

static inline void sqlite3_closep(sqlite3 **db)
{
    sqlite3_close(*db);
}
#define AUTO_DATABASE CLEANUP(sqlite3_closep) sqlite3 *
