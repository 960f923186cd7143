#include "session/rows.h"

#include "base/json.h"
#include "base/text.h"
#include "base/vector.h"

int64_t value_time(sqlite3_value *value)
{
    return sqlite3_value_type(value) == SQLITE_NULL ? TIME_UNKNOWN
                                                    : time_clamp(sqlite3_value_int64(value));
}

int64_t row_time(sqlite3_stmt *row, int column)
{
    return value_time(sqlite3_column_value(row, column));
}

int32_t row_count(sqlite3_stmt *row, int column)
{
    return (int32_t)clamp(row_time(row, column), COUNT_UNKNOWN, INT32_MAX);
}

int16_t row_node(sqlite3_stmt *row, int column)
{
    return (int16_t)clamp(sqlite3_column_int64(row, column), 0, INT16_MAX);
}

double row_real(sqlite3_stmt *row, int column)
{
    sqlite3_value *value = sqlite3_column_value(row, column);
    double real = sqlite3_value_type(value) == SQLITE_NULL ? NAN : sqlite3_value_double(value);

    return isfinite(real) ? real : NAN;
}

char *row_copy_text(sqlite3_stmt *row, int column)
{
    const char *text = row_text(row, column) ?: "";

    return text_copy(text, strlen(text));
}

json_t *row_json(sqlite3_stmt *row, int column)
{
    switch (sqlite3_column_type(row, column)) {
    case SQLITE_INTEGER:
        return json_integer(sqlite3_column_int64(row, column));
    case SQLITE_FLOAT:
        return json_number_or_null(sqlite3_column_double(row, column));
    default:
        return json_text_or_null(row_text(row, column));
    }
}

static int add_column(json_t *object, sqlite3_stmt *row, int column)
{
    const char *name = sqlite3_column_name(row, column);
    const char *suffix = name ? strstr(name, ":bool") : NULL;

    if (!suffix)
        return json_object_set_new(object, name, row_json(row, column));

    AUTO_FREE char *bare = strndup(name, suffix - name);
    if (sqlite3_column_type(row, column) == SQLITE_NULL)
        return json_object_set_new(object, bare, json_null());
    return json_object_set_new(object, bare, json_boolean(sqlite3_column_int64(row, column)));
}

json_t *row_object(sqlite3_stmt *row, int count)
{
    json_auto_t *object = json_object();

    for (int i = 0; i < count; i++)
        if (add_column(object, row, i) < 0)
            return NULL;
    return TAKE(object);
}

int rows_read(struct session *session, const char *sql, row_reader *add, void *context,
              struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, sql, error);

    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (!add(context, row))
            return error_no_memory(error);
    return r;
}

static int append_object(json_t *array, sqlite3_stmt *row)
{
    return json_array_append_new(array, row_object(row, sqlite3_column_count(row)));
}

static int set_pair(json_t *object, sqlite3_stmt *row)
{
    json_auto_t *name = json_text_or_null(row_text(row, 0) ?: "");

    return json_object_set_new(object, json_string_value(name), row_json(row, 1));
}

/* Takes `empty`. */
static int collect(struct session *session, const char *sql, int64_t key, json_t *empty,
                   int (*add)(json_t *all, sqlite3_stmt *row), json_t **ret, struct error *error)
{
    json_auto_t *all = empty;
    AUTO_STATEMENT row = NULL;
    int r = all ? session_prepare(session, &row, sql, error) : error_no_memory(error);

    if (r >= 0 && sqlite3_bind_parameter_count(row) > 0)
        sqlite3_bind_int64(row, 1, key);
    while (r >= 0 && (r = session_step(session, row, error)) > 0)
        if (add(all, row) < 0)
            return error_no_memory(error);
    if (r >= 0)
        *ret = TAKE(all);
    return r;
}

int rows_objects(struct session *session, const char *sql, int64_t key, json_t **ret,
                 struct error *error)
{
    return collect(session, sql, key, json_array(), append_object, ret, error);
}

int rows_pairs(struct session *session, const char *sql, int64_t key, json_t **ret,
               struct error *error)
{
    return collect(session, sql, key, json_object(), set_pair, ret, error);
}

struct scan {
    bool (*add)(void *context, sqlite3_value **columns);
    void *context;
};

static void scan_row(sqlite3_context *call, int count, sqlite3_value **values)
{
    const struct scan **scan = sqlite3_aggregate_context(call, sizeof(const struct scan *));

    if (scan && !*scan && count > 0) /* only once, for it compares the type's name */
        *scan = sqlite3_value_pointer(values[0], "scan");
    if (!scan || (*scan && !(*scan)->add((*scan)->context, values + 1)))
        sqlite3_result_error_nomem(call);
}

static void end_scan(UNUSED sqlite3_context *call)
{
}

int rows_scan(struct session *session, const char *sql,
              bool (*add)(void *context, sqlite3_value **columns), void *context,
              struct error *error)
{
    struct scan scan = { add, context };
    AUTO_STATEMENT row = NULL;

    /* This is refused only if it is defined already; otherwise the statement says what is wrong. */
    sqlite3_create_function(session->db, "scan", -1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL, NULL,
                            scan_row, end_scan);

    int r = session_prepare(session, &row, sql, error);
    if (r < 0)
        return r;
    sqlite3_bind_pointer(row, 1, &scan, "scan", NULL);
    r = session_step(session, row, error);
    return r < 0 ? r : 0;
}

int rows_integer(struct session *session, const char *sql, int64_t *ret, struct error *error)
{
    AUTO_STATEMENT row = NULL;
    int r = session_prepare(session, &row, sql, error);

    if (r >= 0)
        r = session_step(session, row, error);
    *ret = r > 0 ? sqlite3_column_int64(row, 0) : 0;
    return r < 0 ? r : 0;
}

static int compare_ids(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;

    return ORDER(left, right);
}

ptrdiff_t rows_search(const void *items, size_t count, size_t item_size, int64_t id)
{
    const char *found = count ? bsearch(&id, items, count, item_size, compare_ids) : NULL;

    return found ? (found - (const char *)items) / (ptrdiff_t)item_size : -1;
}
