#include "session/foreign.h"

#include <sys/stat.h>

#include "base/text.h"
#include "session/session.h"

char *foreign_uri(const char *path, const char *query)
{
    AUTO_FREE char *escaped = calloc(3 * strlen(path) + 1, 1);

    for (size_t i = 0; escaped && path[i]; i++)
        sprintf(escaped + 3 * i, "%%%02x", (unsigned char)path[i]);
    return escaped ? text_format("file:%s?%s", escaped, query) : NULL;
}

static bool has_log(const char *path)
{
    AUTO_FREE char *log = text_format("%s-wal", path);
    struct stat status;

    return log && stat(log, &status) == 0 && S_ISREG(status.st_mode);
}

/*
 * A writer that was killed leaves its last rows in a log beside the file, which "immutable" would
 * hide. That is read with no lock and no shared memory, so the folder may be someone else's.
 */
int foreign_open(sqlite3 **ret, const char *path)
{
    AUTO_FREE char *uri = foreign_uri(path, has_log(path) ? "vfs=unix-none" : "immutable=1");
    int flags = SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    int status = uri ? sqlite3_open_v2(uri, ret, flags, NULL) : SQLITE_NOMEM;

    if (status != SQLITE_OK)
        return status;
    session_distrust(*ret);
    sqlite3_db_config(*ret, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return sqlite3_exec(*ret,
                        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cell_size_check = ON; "
                        "PRAGMA mmap_size = 0; SELECT count(*) FROM sqlite_master",
                        NULL, NULL, NULL);
}

bool foreign_has(sqlite3 *db, const char *table, const char *column)
{
    return sqlite3_table_column_metadata(db, "main", table, column, NULL, NULL, NULL, NULL, NULL) ==
           SQLITE_OK;
}
