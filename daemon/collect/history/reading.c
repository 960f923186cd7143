#include "collect/history/reading.h"

#include "base/json.h"
#include "base/text.h"
#include "session/rows.h"

/* `query` is a macro that takes a schema. */
#define ON_BOTH(query) query("disk") " UNION ALL " query("main")

static int prepare(sqlite3 *db, sqlite3_stmt **ret, const char *sql, int64_t kind,
                   struct wall_range range, const char *instance)
{
    struct value values[] = { INTEGER(kind), INTEGER(range.from_s), INTEGER(range.to_s),
                              TEXT(instance) };
    int status = sqlite3_prepare_v2(db, sql, -1, ret, NULL);

    for (int i = 0; status == SQLITE_OK && i < sqlite3_bind_parameter_count(*ret); i++)
        value_bind(*ret, i + 1, &values[i]);
    return status;
}

static int finished(int status)
{
    return status == SQLITE_DONE ? SQLITE_OK : status;
}

#define HOURS_WITHOUT_TIER(schema)                                                          \
    "SELECT 1 FROM " schema ".rollups h WHERE span_s = 3600 AND start_s > ?2 - 3600"        \
    "  AND start_s < ?3 AND instance = '' AND NOT EXISTS (SELECT 1 FROM " schema ".rollups" \
    "    WHERE span_s = ?1 AND start_s >= h.start_s AND start_s < h.start_s + 3600)"

static int find_finest_tier(sqlite3 *db, struct wall_range range, const struct tier **ret)
{
    for (*ret = tiers; *ret < tiers + TIER_COUNT - 1; ++*ret) {
        AUTO_STATEMENT row = NULL;
        int status = prepare(db, &row, ON_BOTH(HOURS_WITHOUT_TIER), (*ret)->span_s, range, NULL)
                         ?: sqlite3_step(row);

        if (status != SQLITE_ROW)
            return finished(status);
    }
    return SQLITE_OK;
}

int history_round_range(sqlite3 *db, struct wall_range range, struct wall_range *ret,
                        const struct tier **ret_tier)
{
    int status = find_finest_tier(db, range, ret_tier);
    int64_t span_s = (*ret_tier)->span_s;

    *ret = (struct wall_range){ round_down(range.from_s, span_s), round_up(range.to_s, span_s) };
    return status;
}

#define IN_RANGE(schema) \
    " FROM " schema ".rollups WHERE span_s = ?1 AND start_s >= ?2 AND start_s < ?3"
#define ENDS(schema)                                                                            \
    "SELECT (SELECT min(start_s)" IN_RANGE(schema) ") AS first, (SELECT max(start_s)" IN_RANGE( \
        schema) ") AS last"

int history_extent(sqlite3 *db, struct wall_range range, const struct tier *tier,
                   struct wall_range *ret)
{
    AUTO_STATEMENT row = NULL;
    int status = prepare(db, &row, "SELECT min(first), max(last) + ?1 FROM (" ON_BOTH(ENDS) ")",
                         tier->span_s, range, NULL)
                     ?: sqlite3_step(row);

    if (status != SQLITE_ROW)
        return status;
    *ret = (struct wall_range){ sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1) };
    return SQLITE_OK;
}

static int add_row(struct history_scan *scan, sqlite3_stmt *row)
{
    const char *instance = row_text(row, 1) ?: HISTORY_NODE;
    bool is_node = text_equal(instance, HISTORY_NODE);

    if (scan->instances && !is_node && !json_object_get(scan->instances, instance))
        json_object_set_new(scan->instances, instance, json_true());
    if (scan->instance && !text_equal(instance, scan->instance))
        return SQLITE_OK;

    struct rollup *rollup = scan->rollup_for(scan, sqlite3_column_int64(row, 0));
    const void *body = sqlite3_column_blob(row, 2);
    if (!rollup)
        return SQLITE_NOMEM;
    scan->damaged += !rollup_merge_encoded(rollup, body, (size_t)sqlite3_column_bytes(row, 2),
                                           is_node || scan->instance ? 0 : ROLLUP_SERVING);
    return SQLITE_OK;
}

#define ROLLUPS(schema) \
    "SELECT start_s, instance, CASE WHEN ?4 IS NULL OR instance = ?4 THEN body END" IN_RANGE(schema)

static int scan_rows(sqlite3 *db, struct wall_range range, const struct tier *tier,
                     struct history_scan *scan)
{
    AUTO_STATEMENT row = NULL;
    int status =
        prepare(db, &row, ON_BOTH(ROLLUPS) " ORDER BY 1", tier->span_s, range, scan->instance);

    while (status == SQLITE_OK && (status = sqlite3_step(row)) == SQLITE_ROW)
        status = add_row(scan, row);
    return finished(status);
}

/* Up through the tiers to the coarsest that fits, and down again. */
int history_scan(sqlite3 *db, struct wall_range range, struct history_scan *scan)
{
    const struct tier *tier = scan->finest;
    int status = SQLITE_OK;

    for (; status == SQLITE_OK && tier < scan->coarsest; tier++) {
        int64_t edge_s = round_up(range.from_s, tier[1].span_s);

        if (edge_s + tier[1].span_s > range.to_s)
            break;
        status = scan_rows(db, (struct wall_range){ range.from_s, edge_s }, tier, scan);
        range.from_s = edge_s;
    }
    while (status == SQLITE_OK && range.from_s < range.to_s) {
        int64_t edge_s = tier > scan->finest ? round_down(range.to_s, tier->span_s) : range.to_s;

        status = scan_rows(db, (struct wall_range){ range.from_s, edge_s }, tier, scan);
        range.from_s = edge_s;
        tier -= tier > scan->finest;
    }
    return status;
}

/* Leaves out what is not a JSON object. */
static int append_notes(sqlite3 *db, const char *sql, enum entry_kind kind, struct wall_range range,
                        const char *instance, json_t *notes)
{
    AUTO_STATEMENT row = NULL;
    int status = notes ? prepare(db, &row, sql, kind, range, instance) : SQLITE_NOMEM;

    while (status == SQLITE_OK && (status = sqlite3_step(row)) == SQLITE_ROW) {
        json_auto_t *body = json_loads(row_text(row, 2) ?: "", 0, NULL);
        json_auto_t *note = json_pack("{s:I, s:o}", "time", sqlite3_column_int64(row, 0),
                                      "instance", json_filled_or_null(row_text(row, 1) ?: ""));

        status = note && (json_object_update_missing(note, body) < 0 ||
                          json_array_append(notes, note) == 0)
                     ? SQLITE_OK
                     : SQLITE_NOMEM;
    }
    return finished(status);
}

#define NOTES(schema)                                                      \
    "SELECT unix_ms, instance, body FROM " schema ".notes WHERE kind = ?1" \
    "  AND unix_ms >= ?2 * 1000 AND unix_ms < ?3 * 1000 AND (?4 IS NULL OR instance IN (?4, ''))"

int history_events(sqlite3 *db, struct wall_range range, const char *instance, int count,
                   json_t **ret)
{
    AUTO_FREE char *sql = text_format(
        "SELECT * FROM (" ON_BOTH(NOTES) " ORDER BY 1 DESC LIMIT %d) ORDER BY 1", count);

    *ret = json_array();
    return sql ? append_notes(db, sql, ENTRY_EVENT, range, instance, *ret) : SQLITE_NOMEM;
}

int history_rosters(sqlite3 *db, int64_t until_s, const char *instance, json_t **ret)
{
    struct wall_range range = { 0, until_s };

    *ret = json_array();
    return append_notes(db, NOTES("disk") " ORDER BY rowid", ENTRY_ROSTER, range, instance, *ret)
               ?: append_notes(db, NOTES("main") " ORDER BY rowid", ENTRY_ROSTER, range, instance,
                               *ret);
}
