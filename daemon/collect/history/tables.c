#include "collect/history/tables.h"

#include <stdarg.h>

#include "session/session.h"

/* Of a file's bytes, so that a flood of either cannot push out the rollups. */
#define EVENTS_SHARE 0.1
#define ROSTERS_SHARE 0.02

#define ON_CONFLICT_MERGE " ON CONFLICT DO UPDATE SET body = merge_rollups(body, excluded.body)"

const struct tier tiers[TIER_COUNT] = {
    { MINUTE_S, 48, 3 },
    { 10 * MINUTE_S, 8 * 24, 24 },
    { HOUR_S, 30 * 24, 0 },
};

static void sqlite3_freep(char **text)
{
    sqlite3_free(*text);
}

int tables_execute(sqlite3 *db, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    CLEANUP(sqlite3_freep) char *sql = sqlite3_vmprintf(format, arguments);
    va_end(arguments);
    return sql ? sqlite3_exec(db, sql, NULL, NULL, NULL) : SQLITE_NOMEM;
}

int tables_integer(sqlite3 *db, int64_t *ret, const char *format, ...)
{
    AUTO_STATEMENT statement = NULL;
    va_list arguments;

    va_start(arguments, format);
    CLEANUP(sqlite3_freep) char *sql = sqlite3_vmprintf(format, arguments);
    va_end(arguments);

    int status = sql ? sqlite3_prepare_v2(db, sql, -1, &statement, NULL) ?: sqlite3_step(statement)
                     : SQLITE_NOMEM;
    if (status == SQLITE_ROW && sqlite3_column_type(statement, 0) != SQLITE_NULL)
        *ret = sqlite3_column_int64(statement, 0);
    return status == SQLITE_ROW || status == SQLITE_DONE ? SQLITE_OK : status;
}

/* A damaged one adds nothing. */
static void merge_rollups(sqlite3_context *context, int count, sqlite3_value **values)
{
    AUTO_FREE struct rollup *sum = rollup_new();
    AUTO_VECTOR rollup_bytes bytes = { 0 };

    for (int i = 0; sum && i < count; i++) {
        const void *body = sqlite3_value_blob(values[i]);

        rollup_merge_encoded(sum, body, (size_t)sqlite3_value_bytes(values[i]), 0);
    }
    if (sum && rollup_encode(sum, &bytes))
        sqlite3_result_blob(context, bytes.items, (int)bytes.count, SQLITE_TRANSIENT);
    else
        sqlite3_result_error_nomem(context);
}

int tables_create(sqlite3 *db, const char *schema)
{
    return tables_execute(
        db,
        "PRAGMA %s.page_size = 2048; BEGIN;"
        "CREATE TABLE %s.rollups (span_s INTEGER, start_s INTEGER, instance TEXT, body BLOB,"
        "  UNIQUE (span_s, start_s, instance));"
        "CREATE TABLE %s.notes (kind INTEGER, unix_ms INTEGER, instance TEXT, body BLOB);"
        "CREATE INDEX %s.notes_by_time ON notes (kind, unix_ms);"
        "PRAGMA %s.application_id = %d; PRAGMA %s.user_version = %d; COMMIT",
        schema, schema, schema, schema, schema, HISTORY_APPLICATION_ID, schema, HISTORY_FORMAT);
}

int tables_open(sqlite3 **ret)
{
    int status = sqlite3_open_v2(":memory:", ret, SQLITE_OPEN_READWRITE, NULL);

    if (status == SQLITE_OK) {
        session_distrust(*ret);
        sqlite3_limit(*ret, SQLITE_LIMIT_ATTACHED, 1);
    }
    status = status
                 ?: sqlite3_create_function(*ret, "merge_rollups", 2, SQLITE_UTF8, NULL,
                                            merge_rollups, NULL, NULL);
    status = status ?: tables_execute(*ret, "PRAGMA temp_store = MEMORY");
    status = status ?: tables_create(*ret, "main");
    if (status != SQLITE_OK)
        sqlite3_close(TAKE(*ret));
    return status;
}

static int insert(sqlite3 *db, const char *sql, int64_t kind, int64_t time,
                  const struct history_entry *entry)
{
    struct value values[] = { INTEGER(kind), INTEGER(time), TEXT(entry->instance),
                              BLOB(entry->body, (int)entry->size) };
    AUTO_STATEMENT statement = NULL;
    int status = sqlite3_prepare_v2(db, sql, -1, &statement, NULL)
                     ?: values_run(statement, values, LENGTH(values));

    return status == SQLITE_DONE ? SQLITE_OK : status;
}

int tables_insert(sqlite3 *db, const struct history_entry *entry)
{
    int status = SQLITE_OK;

    if (entry->kind != ENTRY_ROLLUP)
        return insert(db, "INSERT INTO main.notes VALUES (?, ?, ?, ?)", entry->kind, entry->unix_ms,
                      entry);
    for (const struct tier *tier = tiers; status == SQLITE_OK && tier < tiers + TIER_COUNT; tier++)
        status = insert(db, "INSERT INTO main.rollups VALUES (?, ?, ?, ?)" ON_CONFLICT_MERGE,
                        tier->span_s, round_down(entry->unix_ms / 1000, tier->span_s), entry);
    return status;
}

int tables_move(sqlite3 *db)
{
    return tables_execute(
        db, "INSERT INTO disk.rollups SELECT * FROM main.rollups WHERE true" ON_CONFLICT_MERGE ";"
            "INSERT INTO disk.notes SELECT * FROM main.notes ORDER BY rowid;"
            "DELETE FROM main.rollups; DELETE FROM main.notes");
}

static int delete_hours(sqlite3 *db, const char *schema, const struct tier *tier, long long from_s,
                        long long to_s)
{
    int status = tables_execute(
        db, "DELETE FROM %s.rollups WHERE span_s = %d AND start_s >= %lld AND start_s < %lld",
        schema, (int)tier->span_s, from_s, to_s);

    if (status != SQLITE_OK || tier != &tiers[TIER_COUNT - 1])
        return status;
    return tables_execute(db,
                          "DELETE FROM %s.notes WHERE kind IN (%d, %d)"
                          "  AND unix_ms >= %lld * 1000 AND unix_ms < %lld * 1000",
                          schema, ENTRY_EVENT, ENTRY_ROSTER, from_s, to_s);
}

/* Age is counted in hours that were recorded, so that a clock which leaps ahead expires nothing. */
static int expire(sqlite3 *db, const char *schema, const struct tier *tier, long long now_s)
{
    int64_t oldest_s = 0;
    int status = tables_integer(db, &oldest_s,
                                "SELECT DISTINCT start_s FROM %s.rollups WHERE span_s = %d"
                                "  AND start_s <= %lld ORDER BY start_s DESC LIMIT 1 OFFSET %d",
                                schema, (int)HOUR_S, now_s, (int)tier->hours);

    return status ?: delete_hours(db, schema, tier, 0, oldest_s);
}

static int limit_notes(sqlite3 *db, const char *schema, enum entry_kind kind, double max_bytes)
{
    return tables_execute(
        db,
        "DELETE FROM %s.notes WHERE kind = %d AND rowid <= (SELECT max(id) FROM ("
        "  SELECT rowid AS id, sum(length(body) + length(instance) + 40) OVER (ORDER BY rowid DESC)"
        "    AS bytes FROM %s.notes WHERE kind = %d) WHERE bytes > %lld)",
        schema, kind, schema, kind, (long long)max_bytes);
}

static int measure(sqlite3 *db, const char *schema, int64_t *ret_bytes)
{
    int64_t pages = 0, free_pages = 0, page_size = 0;
    int status = tables_integer(db, &pages, "PRAGMA %s.page_count", schema)
                     ?: tables_integer(db, &free_pages, "PRAGMA %s.freelist_count", schema)
                            ?: tables_integer(db, &page_size, "PRAGMA %s.page_size", schema);

    *ret_bytes = (pages - free_pages) * page_size;
    return status;
}

/* Deletes the tier's hour that is farthest from now, which a wrong clock may have put ahead. */
static int evict_hour(sqlite3 *db, const char *schema, const struct tier *tier, int64_t now_s,
                      bool *ret_has_evicted)
{
    static const char sql[] = "SELECT %s(start_s) FROM %s.rollups WHERE span_s = %d"
                              "  AND start_s BETWEEN 0 AND %lld";
    int64_t first_s = now_s, last_s = now_s;
    int status =
        tables_integer(db, &first_s, sql, "min", schema, (int)tier->span_s, MOMENT_MAX_S)
            ?: tables_integer(db, &last_s, sql, "max", schema, (int)tier->span_s, MOMENT_MAX_S);
    int64_t hour_s = round_down(last_s - now_s > now_s - first_s ? last_s : first_s, HOUR_S);

    *ret_has_evicted = llabs(round_down(now_s, HOUR_S) - hour_s) > tier->least_hours * HOUR_S;
    return status || !*ret_has_evicted ? status
                                       : delete_hours(db, schema, tier, hour_s, hour_s + HOUR_S);
}

int tables_prune(sqlite3 *db, const char *schema, int64_t now_s, int64_t max_bytes,
                 bool checks_ages)
{
    int64_t bytes = 0;
    int status = SQLITE_OK;

    for (const struct tier *tier = tiers; checks_ages && tier < tiers + TIER_COUNT; tier++)
        status = status ?: expire(db, schema, tier, now_s);
    status = status ?: measure(db, schema, &bytes);
    if (status != SQLITE_OK || (bytes <= max_bytes && !checks_ages))
        return status;

    status = limit_notes(db, schema, ENTRY_EVENT, EVENTS_SHARE * (double)max_bytes)
                 ?: limit_notes(db, schema, ENTRY_ROSTER, ROSTERS_SHARE * (double)max_bytes);
    for (const struct tier *tier = tiers; tier < tiers + TIER_COUNT;) {
        bool has_evicted;

        status = status ?: measure(db, schema, &bytes);
        if (status != SQLITE_OK || bytes <= max_bytes)
            break;
        status = evict_hour(db, schema, tier, now_s, &has_evicted);
        tier += !has_evicted;
    }
    return status;
}
