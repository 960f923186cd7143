#include "session/blank.h"

#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>

#include "session/format.h"

static struct blank make(void)
{
    char identity[96];
    sqlite3 *db = NULL;
    sqlite3_int64 size = 0;
    void *data = NULL;

    snprintf(identity, sizeof(identity),
             "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT", SESSION_APPLICATION_ID,
             SESSION_FORMAT_VERSION);
    if (sqlite3_open(":memory:", &db) == SQLITE_OK &&
        sqlite3_exec(db, "BEGIN", NULL, NULL, NULL) == SQLITE_OK &&
        sqlite3_exec(db, session_schema, NULL, NULL, NULL) == SQLITE_OK &&
        sqlite3_exec(db, identity, NULL, NULL, NULL) == SQLITE_OK)
        data = sqlite3_serialize(db, "main", &size, 0);
    sqlite3_close(db);
    return (struct blank){ data, size };
}

struct blank blank_get(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct blank blank;

    pthread_mutex_lock(&lock);
    struct blank result = blank = blank.data ? blank : make();
    pthread_mutex_unlock(&lock);
    return result;
}
