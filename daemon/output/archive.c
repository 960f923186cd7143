#include "output/archive.h"

#include "base/params.h"
#include "base/text.h"
#include "base/vector.h"
#include "output/parquet.h"
#include "session/rows.h"
#include "session/span_pack.h"
#include "session/views.h"

const char *const archive_tables[] = {
    ARCHIVE_SESSIONS, "requests", "batches",   "batch_requests", "rank_steps",  "spans",
    "samples",        "marks",    "operators", "operator_steps", "collectives", NULL,
};

static const char session_sql[] =
    "(SELECT name, state, level, stop_reason, origin_ns AS start_ns, "
    "    origin_ns + duration_ns AS end_ns, "
    "    (SELECT value FROM host_facts WHERE key = 'driver_version') AS driver_version, "
    "    (SELECT model FROM devices) AS device_model, "
    "    (SELECT count(*) FROM devices) AS devices, "
    "    (SELECT max(simulated) FROM devices) AS simulated, "
    "    (SELECT coalesce(sum(produced), 0) FROM processes) AS events_produced, "
    "    (SELECT coalesce(sum(stored), 0) FROM processes) AS events_stored, "
    "    (SELECT coalesce(sum(events), 0) FROM process_drops) AS events_dropped, "
    "    (SELECT count(*) FROM nodes) AS merged_nodes "
    " FROM session LIMIT 1)";

struct table {
    struct session *session;
    sqlite3_stmt *row;
    struct parquet *parquet;
    json_t *host_facts;
    char *labels;
    int node_column; /* or -1 */
    VECTOR(enum parquet_type) types;
};

static void table_clear(struct table *table)
{
    parquet_free(table->parquet);
    sqlite3_finalize(table->row);
    json_decref(table->host_facts);
    free(table->labels);
    vector_clear(&table->types);
}

static int pass_over(UNUSED void *context, UNUSED const struct span *span)
{
    return 0;
}

/* The view of spans checks nothing in their packs. */
static int check_rows(struct session *session, const char *name, struct error *error)
{
    return text_equal(name, "spans") ? spans_visit(session, CHILDREN_FIRST, pass_over, NULL, error)
                                     : 0;
}

static int select_all(struct session *session, const char *name, sqlite3_stmt **ret,
                      struct error *error)
{
    AUTO_FREE char *sql =
        text_format("SELECT * FROM %s", text_equal(name, ARCHIVE_SESSIONS) ? session_sql : name);

    if (!sql)
        return error_no_memory(error);

    int r = text_equal(name, "spans") ? session_execute(session, SPAN_PACK_OWN_PLACES, error) : 0;
    return r ?: views_define(session, error) ?: session_prepare(session, ret, sql, error);
}

int archive_has_rows(struct session *session, const char *table, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = select_all(session, table, &row, error) ?: session_step(session, row, error);

    return r ?: check_rows(session, table, error); /* damage may hide them all */
}

/* Never by the values: a column that is all null must have the same type as in other files. */
static enum parquet_type type_of(sqlite3_stmt *row, int column)
{
    const char *name = sqlite3_column_name(row, column);
    const char *declared = sqlite3_column_decltype(row, column) ?: "";

    if (text_equal(declared, "TEXT") ||
        text_has_word("phase name attributes instance held_by", name))
        return PARQUET_TEXT;
    if (text_equal(declared, "REAL") || text_equal(strrchr(name, '_') ?: "", "_ms"))
        return PARQUET_REAL;
    return PARQUET_INTEGER;
}

static int add_columns(struct table *table, struct error *error)
{
    static const char *const common[] = { "session_id", "node", "labels" };
    int r = 0;

    for (size_t i = 0; r >= 0 && i < LENGTH(common); i++)
        r = parquet_add_column(table->parquet, common[i], PARQUET_TEXT, error);
    for (int i = 0; r >= 0 && i < sqlite3_column_count(table->row); i++) {
        const char *name = sqlite3_column_name(table->row, i);

        if (!name || !vector_push(&table->types, type_of(table->row, i)))
            return error_no_memory(error);
        if (text_equal(name, "node"))
            table->node_column = i;
        else
            r = parquet_add_column(table->parquet, name, table->types.items[i], error);
    }
    return r;
}

static int describe_origin(struct table *table, struct error *error)
{
    json_auto_t *description = NULL;
    int r = rows_pairs(table->session, "SELECT key, value FROM host_facts", 0, &table->host_facts,
                       error);

    r = r ?: session_describe(table->session, &description, error);
    if (r < 0)
        return r;
    table->labels =
        json_dumps(json_object_get(description, "labels"), JSON_COMPACT | JSON_SORT_KEYS);
    return table->labels ? 0 : error_no_memory(error);
}

/* False if the value is not of the column's type. */
static bool write_cell(const struct table *table, int column)
{
    enum parquet_type type = table->types.items[column];
    sqlite3_value *value = sqlite3_column_value(table->row, column); /* no other thread has it */
    int stored = sqlite3_value_type(value);

    if (stored == SQLITE_NULL)
        parquet_null(table->parquet);
    else if (type == PARQUET_TEXT)
        parquet_text(table->parquet, (const char *)sqlite3_value_text(value));
    else if (type == PARQUET_INTEGER && stored == SQLITE_INTEGER)
        parquet_integer(table->parquet, sqlite3_value_int64(value));
    else if (type == PARQUET_REAL && (stored == SQLITE_FLOAT || stored == SQLITE_INTEGER))
        parquet_real(table->parquet, sqlite3_value_double(value));
    else
        return false;
    return true;
}

static int write_row(const struct table *table, const char *host, struct error *error)
{
    const char *node = table->node_column < 0 ? NULL : row_text(table->row, table->node_column);

    parquet_constant(table->parquet, table->session->id);
    (table->node_column < 0 ? parquet_constant : parquet_text)(table->parquet, node ?: host);
    parquet_constant(table->parquet, table->labels);
    for (int i = 0; i < (int)table->types.count; i++)
        if (i != table->node_column && !write_cell(table, i))
            return session_damaged(table->session, "a number is out of range or is none", error);
    return parquet_end_row(table->parquet, error);
}

int archive_write(struct session *session, const char *name, FILE *out, int64_t *ret_rows,
                  struct error *error)
{
    CLEANUP(table_clear) struct table table = { session, .node_column = -1 };
    int r = check_rows(session, name, error);

    r = r ?: describe_origin(&table, error) ?: select_all(session, name, &table.row, error);
    r = r ?: parquet_new(&table.parquet, out, error);
    r = r ?: add_columns(&table, error);

    const char *host = params_text(table.host_facts, "hostname", NULL);
    for (*ret_rows = 0; r >= 0 && (r = session_step(session, table.row, error)) > 0; ++*ret_rows)
        r = write_row(&table, host, error);
    return r ?: parquet_finish(table.parquet, error);
}
