#include "session/bulk.h"

#include "base/auto.h"

static const struct {
    const char *name, *row;
    size_t columns;
} tables[BULK_TABLE_COUNT] = {
    [BULK_SAMPLES] = { "sample_rows", "(?,?,?)", 3 },
    [BULK_OPERATORS] = { "operator_rows", "(?,?,?,?,?,?,?,?,?,?,?,?)", 12 },
    [BULK_SLICES] = { "slice_rows", "(?,?,?,?)", 4 },
    [BULK_TRACK_VALUES] = { "track_values", "(?,?,?)", 3 },
};

struct value *bulk_append(struct bulk *bulk)
{
    return bulk->values + bulk->rows++ * tables[bulk->table].columns;
}

/* OR FAIL spares SQLite the journal that would let it undo this one statement. */
static int prepare_insert(sqlite3_stmt **ret, sqlite3 *db, enum bulk_table table, size_t rows)
{
    sqlite3_str *builder = sqlite3_str_new(db);

    sqlite3_str_appendf(builder, "INSERT OR FAIL INTO %s VALUES", tables[table].name);
    for (size_t i = 0; i < rows; i++)
        sqlite3_str_appendf(builder, "%c%s", i ? ',' : ' ', tables[table].row);

    char *sql = sqlite3_str_finish(builder);
    int status = sql ? sqlite3_prepare_v2(db, sql, -1, ret, NULL) : SQLITE_NOMEM;
    sqlite3_free(sql);
    return status;
}

int bulk_insert(struct bulk *bulk, sqlite3 *db)
{
    size_t columns = tables[bulk->table].columns, step = bulk_is_full(bulk) ? BULK_ROWS : 1;
    sqlite3_stmt **insert = step == 1 ? &bulk->insert_one : &bulk->insert_all;
    int status = bulk->rows && !*insert ? prepare_insert(insert, db, bulk->table, step) : SQLITE_OK;

    for (size_t row = 0; row < bulk->rows && (status == SQLITE_OK || status == SQLITE_DONE);
         row += step)
        status = values_run(*insert, bulk->values + row * columns, step * columns);
    return status;
}

void bulk_clear(struct bulk *bulk)
{
    bulk_empty(bulk);
    sqlite3_finalize(TAKE(bulk->insert_all));
    sqlite3_finalize(TAKE(bulk->insert_one));
}
