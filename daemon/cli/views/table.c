#include "cli/views/table.h"

#include <math.h>
#include <time.h>

#include "base/parse/strview.h"
#include "base/text.h"
#include "base/vector.h"
#include "cli/views/language.h"
#include "cli/views/terminal.h"

#define ROWS_HELD 1000
#define COLUMN_GAP 2
#define UNKNOWN "-"

struct table {
    VECTOR(char *) cells;
    size_t column_count;
    struct {
        size_t width;
        bool has_number;
    } columns[];
};

struct table *table_new(size_t column_count)
{
    struct table *table = calloc(1, sizeof(*table) + column_count * sizeof(table->columns[0]));

    if (table)
        table->column_count = column_count;
    return table;
}

static void drop_cells(struct table *table)
{
    VECTOR_FOREACH (cell, &table->cells)
        free(*cell);
    vector_clear(&table->cells);
}

void table_free(struct table *table)
{
    if (table)
        drop_cells(table);
    free(table);
}

bool table_add(struct table *table, const char *text, bool is_number)
{
    __auto_type column = &table->columns[table->cells.count % table->column_count];
    char *cell = terminal_escape(text ?: UNKNOWN);

    if (!cell || !vector_push(&table->cells, cell)) {
        free(cell);
        return false;
    }
    if (terminal_width(cell) > column->width)
        column->width = terminal_width(cell);
    column->has_number |= is_number;
    if (table->cells.count == ROWS_HELD * table->column_count)
        table_flush(table);
    return true;
}

static void print_row(const struct table *table, char *const *cells)
{
    size_t owed = 0; /* spaces are written only before text, so that no line ends in them */

    for (size_t i = 0; i < table->column_count; i++) {
        size_t padding = table->columns[i].width - terminal_width(cells[i]);
        size_t before = table->columns[i].has_number ? padding : 0;

        owed += before;
        if (cells[i][0]) {
            printf("%*s%s", (int)owed, "", cells[i]);
            owed = 0;
        }
        owed += padding - before + COLUMN_GAP;
    }
    putchar('\n');
}

void table_flush(struct table *table)
{
    terminal_progress_end();
    for (size_t i = 0; i + table->column_count <= table->cells.count; i += table->column_count)
        print_row(table, table->cells.items + i);
    drop_cells(table);
}

const char *cell_at(const json_t *root, const char *path, cell_format *format,
                    char cell[static CELL_SIZE])
{
    const json_t *value = json_at(root, path);

    if (!value)
        return UNKNOWN;
    cell[0] = '\0';
    (format ?: cell_plain)(value, cell);
    return cell;
}

/* The API's keys whose values are npuprof's own words, and never a user's. */
static bool holds_words(const char *path)
{
    static const char *const keys[] = { "cause",   "error",   "health",    "message",
                                        "outcome", "owner",   "phrase",    "problem",
                                        "reason",  "result",  "state",     "states_ms",
                                        "title",   "verdict", "why_empty", NULL };
    const char *slash = strrchr(path, '/');

    return strview_is_among(strview_of(slash ? slash + 1 : path), keys);
}

const char *column_cell(const struct column *column, const json_t *row, char cell[static CELL_SIZE])
{
    const char *text = cell_at(row, column->path, column->format, cell);
    AUTO_FREE char *words = holds_words(column->path) ? language_text(text) : NULL;

    return words ? text_copy_to(cell, CELL_SIZE, words, strlen(words)) : text;
}

static bool is_shown(const struct column *column, const json_t *rows)
{
    for (size_t i = 0; column->is_optional && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);

        if (json_at(row, column->path) && CELL(row, column->path, column->format)[0])
            return true;
    }
    return !column->is_optional;
}

void table_print(const struct column *columns, const json_t *rows)
{
    AUTO_VECTOR VECTOR(struct column) shown = { 0 };
    bool ok = true;

    for (; columns->title; columns++)
        ok = ok && (!is_shown(columns, rows) || vector_push(&shown, *columns));

    AUTO(table) table = ok ? table_new(shown.count) : NULL;
    ok = table != NULL;
    VECTOR_FOREACH (column, &shown)
        ok = ok && table_add(table, PHRASE(column->title), false);
    for (size_t i = 0; i < json_array_size(rows); i++)
        VECTOR_FOREACH (column, &shown) {
            const json_t *row = json_array_get(rows, i);
            char cell[CELL_SIZE];

            ok = ok && table_add(table, column_cell(column, row, cell),
                                 json_is_number(json_at(row, column->path)));
        }
    if (ok)
        table_flush(table);
    else
        say(stderr, "npuprof: out of memory for a table");
}

static void append(char cell[static CELL_SIZE], const char *text)
{
    size_t used = strlen(cell);

    if ((size_t)snprintf(cell + used, CELL_SIZE - used, "%s", text) >= CELL_SIZE - used)
        strcpy(cell + CELL_SIZE - sizeof("..."), "..."); /* NOLINT(*strcpy): it fits */
}

static void append_scalar(char cell[static CELL_SIZE], const json_t *value)
{
    double real =
        fabs(json_number_value(value)) < 0.0005 ? 0 : json_number_value(value); /* no -0 */
    double size = fabs(real);
    int decimals = size >= 1000 ? 0 : size >= 100 ? 1 : size >= 0.1 || size == 0 ? 2 : 3;
    char number[32];

    if (json_is_integer(value))
        snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        snprintf(number, sizeof(number), "%.*f", decimals, real);
    if (json_is_boolean(value))
        append(cell, PHRASE(json_is_true(value) ? "yes" : "no"));
    else
        append(cell, json_is_number(value) ? number : json_string_value(value) ?: UNKNOWN);
}

void cell_plain(const json_t *value, char cell[static CELL_SIZE])
{
    const char *key;
    json_t *item;
    size_t i;

    json_array_foreach (value, i, item) {
        append(cell, i ? ", " : "");
        append_scalar(cell, item);
    }
    json_object_foreach ((json_t *)value, key, item) {
        append(cell, cell[0] ? " " : "");
        append(cell, key);
        append(cell, "=");
        append_scalar(cell, item);
    }
    if (!json_is_array(value) && !json_is_object(value))
        append_scalar(cell, value);
}

void cell_whole(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.0f", json_number_value(value));
}

void cell_percent(const json_t *value, char cell[static CELL_SIZE])
{
    snprintf(cell, CELL_SIZE, "%.1f %%", 100 * json_number_value(value));
}

void cell_seconds(const json_t *value, char cell[static CELL_SIZE])
{
    double seconds = json_number_value(value), minutes = floor(seconds / 60);

    if (seconds < 100)
        snprintf(cell, CELL_SIZE, "%.*f s", seconds < 10 ? 2 : 1, seconds);
    else if (minutes < 60)
        snprintf(cell, CELL_SIZE, "%.0fm %02.0fs", minutes, floor(fmod(seconds, 60)));
    else
        snprintf(cell, CELL_SIZE, "%.0fh %02.0fm", floor(minutes / 60), fmod(minutes, 60));
}

void cell_bytes(const json_t *value, char cell[static CELL_SIZE])
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
    double size = json_number_value(value);
    size_t unit = 0;

    for (; size >= 1024 && unit + 1 < LENGTH(units); unit++)
        size /= 1024;
    snprintf(cell, CELL_SIZE, "%.*f %s", unit > 0 && size < 100, size, units[unit]);
}

__attribute__((format(strftime, 3, 0))) static bool
print_local(const json_t *rfc3339, double later_s, const char *format, char cell[static CELL_SIZE])
{
    struct tm parts = { 0 };
    const char *fraction = strptime(json_string_value(rfc3339) ?: "", "%Y-%m-%dT%T", &parts);

    if (!fraction || !(fabs(later_s) < INT32_MAX))
        return false;

    time_t seconds =
        timegm(&parts) + (time_t)floor((*fraction == '.' ? strtod(fraction, NULL) : 0) + later_s);
    tzset();
    return localtime_r(&seconds, &parts) && strftime(cell, CELL_SIZE, format, &parts) > 0;
}

void cell_time(const json_t *value, char cell[static CELL_SIZE])
{
    if (!print_local(value, 0, "%F %T %Z", cell))
        cell_plain(value, cell);
}

void cell_minute(const json_t *value, char cell[static CELL_SIZE])
{
    if (!print_local(value, 0, "%m-%d %R", cell))
        cell_plain(value, cell);
}

const char *time_of_day(const json_t *rfc3339, double later_s, char cell[static CELL_SIZE])
{
    return print_local(rfc3339, later_s, "%T", cell) ? cell : UNKNOWN;
}
