/* npuprof sql. Rows are printed as they come. */
#include "base/json.h"
#include "base/parse/input.h"
#include "base/text.h"
#include "cli/files/source.h"
#include "cli/query.h"
#include "cli/temporary_files.h"
#include "cli/verbs.h"
#include "cli/views/table.h"
#include "cli/views/terminal.h"
#include "output/csv.h"
#include "session/rows.h"

#define DEFAULT_TIMEOUT_S 60
#define DEFAULT_TEMP_SIZE (INT64_C(2) << 30)

static const struct param options[] = {
    { "csv", PARAM_BOOLEAN, .help = "Print the result as CSV" },
    { "timeout", PARAM_DURATION, 0.001, 86400,
      .help = "Give up after this much processor time. Default: 60s" },
    { "temp_size", PARAM_SIZE, 1 << 20, INT64_C(1) << 50,
      .help = "Give up if sorting needs more than this on disk. Default: 2G" },
    { 0 },
};

static struct query_limits limits_of(const json_t *given)
{
    return (struct query_limits){ params_number(given, "timeout", DEFAULT_TIMEOUT_S),
                                  params_integer(given, "temp_size", DEFAULT_TEMP_SIZE) };
}

/* NULL for NULL. A blob is no text, and may be long. */
static const char *column_text(sqlite3_stmt *row, int column, char buffer[static CELL_SIZE])
{
    if (sqlite3_column_type(row, column) != SQLITE_BLOB)
        return row_text(row, column);
    snprintf(buffer, CELL_SIZE, "(%d bytes)", sqlite3_column_bytes(row, column));
    return buffer;
}

static bool is_number(sqlite3_stmt *row, int column)
{
    int type = sqlite3_column_type(row, column);

    return type == SQLITE_INTEGER || type == SQLITE_FLOAT;
}

static bool add_cell(struct table *table, sqlite3_stmt *row, int column)
{
    bool is_right_aligned = is_number(row, column);
    double value = is_right_aligned ? sqlite3_column_double(row, column) : 0;
    char buffer[CELL_SIZE];

    if (sqlite3_column_type(row, column) != SQLITE_FLOAT)
        return table_add(table, column_text(row, column, buffer), is_right_aligned);
    snprintf(buffer, sizeof(buffer), value != 0 && fabs(value) < 0.01 ? "%.3g" : "%.3f", value);
    return table_add(table, buffer, true);
}

static int print_table(struct query *query, struct error *error)
{
    int count = sqlite3_column_count(query->statement), r = 0;
    AUTO(table) table = table_new(count);
    bool ok = table != NULL;

    for (int i = 0; i < count; i++)
        ok = ok && table_add(table, sqlite3_column_name(query->statement, i), false);
    while (ok && !ferror(stdout) && (r = query_step(query, error)) > 0)
        for (int i = 0; i < count; i++)
            ok = ok && add_cell(table, query->statement, i);
    if (!ok)
        return error_no_memory(error);
    if (r == 0)
        table_flush(table);
    return r;
}

/* A file gets the text as it is. */
static void write_text(struct csv *csv, const char *text, bool is_terminal)
{
    AUTO_FREE char *escaped = text && is_terminal ? terminal_escape(text) : NULL;

    csv_text(csv, is_terminal ? escaped : text);
}

static void write_row(struct csv *csv, sqlite3_stmt *row, bool is_terminal)
{
    char buffer[CELL_SIZE];

    for (int i = 0; i < sqlite3_column_count(row); i++)
        if (is_number(row, i)) {
            csv_cell(csv);
            stream_put(csv->stream, row_text(row, i) ?: "");
        } else {
            write_text(csv, column_text(row, i, buffer), is_terminal);
        }
    csv_end_row(csv);
}

static int print_csv(struct query *query, struct error *error)
{
    bool is_terminal = isatty(STDOUT_FILENO);
    AUTO(stream) stream = NULL;
    int r = stream_new(&stream, stdout, STREAM_PLAIN, error);
    struct csv csv = { stream };

    if (r < 0)
        return r;
    for (int i = 0; i < sqlite3_column_count(query->statement); i++)
        write_text(&csv, sqlite3_column_name(query->statement, i), is_terminal);
    csv_end_row(&csv);
    while (stream_is_good(stream) && (r = query_step(query, error)) > 0) {
        terminal_progress_end();
        write_row(&csv, query->statement, is_terminal);
    }
    terminal_progress_end();
    return r < 0 ? r : stream_finish(stream, error);
}

static json_t *row_as_object(sqlite3_stmt *row)
{
    json_t *object = json_object();
    char buffer[CELL_SIZE];

    for (int i = 0; i < sqlite3_column_count(row); i++)
        json_object_set_new(object, sqlite3_column_name(row, i),
                            is_number(row, i) ? row_json(row, i)
                                              : json_text_or_null(column_text(row, i, buffer)));
    return object;
}

static int print_json(struct query *query, struct error *error)
{
    bool is_first = true;
    int r = 0;

    for (; !ferror(stdout) && (r = query_step(query, error)) > 0; is_first = false) {
        json_auto_t *object = row_as_object(query->statement);

        if ((int)json_object_size(object) < sqlite3_column_count(query->statement))
            return error_set(error, -EINVAL, "bad_query",
                             "for JSON each column needs a name of its own; give one with AS");
        terminal_progress_end();
        fputs(is_first ? "[" : ",\n ", stdout);
        terminal_json_compact(object);
    }
    terminal_progress_end();
    if (r == 0)
        puts(is_first ? "[]" : "]");
    return r;
}

static json_t *describe_view(struct session *session, const char *name)
{
    char *sql = sqlite3_mprintf("SELECT * FROM \"%w\"", name);
    CLEANUP(query_end) struct query query = { 0 };
    json_t *columns = json_array();
    struct error ignored;

    if (sql && query_begin(&query, session, sql, limits_of(NULL), &ignored) >= 0)
        for (int i = 0; i < sqlite3_column_count(query.statement); i++)
            json_array_append_new(columns,
                                  json_text_or_null(sqlite3_column_name(query.statement, i)));
    sqlite3_free(sql);
    return columns;
}

static int list_views(struct session *session, bool wants_json, struct error *error)
{
    json_auto_t *views = NULL;
    json_t *view;
    size_t i;
    int r = rows_objects(session, "SELECT name FROM sqlite_master WHERE type = 'view'", 0, &views,
                         error);
    if (r < 0)
        return r;

    json_array_foreach (views, i, view)
        json_object_set_new(view, "columns", describe_view(session, CELL(view, "name", NULL)));
    if (wants_json) {
        terminal_json(views);
        return 0;
    }
    json_array_foreach (views, i, view) {
        say(stdout, "%s", CELL(view, "name", NULL));
        terminal_wrap_untranslated(CELL(view, "columns", NULL), printf("    "));
    }
    return 0;
}

static int run(const struct invocation *call, struct error *error)
{
    bool wants_csv = params_flag(call->options, "csv", false);
    const char *sql = call->operands[1];
    AUTO_FREE char *typed = NULL;
    AUTO(session) session = NULL;
    CLEANUP(query_end) struct query query = { 0 };

    if (wants_csv && call->wants_json)
        return error_usage(error, "choose one of --csv and --json");
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS,
                   true); /* for the limit; before any other use of SQLite */
    temporary_files_count();

    int r = source_open(&session, call->operands[0], error);
    if (r >= 0 && !sql)
        return list_views(session, call->wants_json, error);
    if (r >= 0 && text_equal(sql, "-"))
        r = input_read_text(&typed, NULL, "query", "bad_query", error);
    if (r >= 0)
        r = query_begin(&query, session, typed ?: sql, limits_of(call->options), error);
    if (r < 0)
        return r;

    terminal_progress("Running the query");
    return (wants_csv ? print_csv : call->wants_json ? print_json : print_table)(&query, error);
}

const struct verb verb_sql = {
    .name = "sql",
    .operands = "SESSION [QUERY]",
    .summary = "Query a session with read-only SQL",
    .details = "With no QUERY, lists the views and their columns. A QUERY of - is read from stdin.",
    .min_operands = 1,
    .max_operands = 2,
    .options = { options },
    .run = run,
};
