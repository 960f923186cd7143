#include "base/parse/sheet.h"

#include <csv.h>
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "base/vector.h"

#define TITLE_ROWS_MAX 20
#define HEADING_SIZE 80

struct sheet {
    struct input_observer *observer;
    const struct sheet_field *fields;
    sheet_visitor *visit;
    void *context;
    struct error *error;
    int failure;

    struct csv_parser parser;
    size_t unended_bytes;
    bool is_at_end, has_header, has_decimal_points, has_decimal_commas;
    size_t best_match;                 /* the most fields that any row has named */
    const struct sheet_field *missing; /* from that row */
    size_t columns[SHEET_FIELDS_MAX];  /* of the fields */
    VECTOR(char) text;                 /* of the row so far */
    size_t ends[SHEET_COLUMNS_MAX], cell_count;
    char headings[SHEET_COLUMNS_MAX][HEADING_SIZE];
    struct sheet_row row;
};

static void sheet_free(struct sheet *sheet)
{
    if (!sheet)
        return;
    csv_free(&sheet->parser);
    vector_clear(&sheet->text);
    free(sheet);
}
DEFINE_AUTO(sheet)

static struct phrase first_name(const struct sheet_field *field)
{
    struct phrase names = phrase_of(field->names);

    return phrase_split(&names, '|');
}

int sheet_refuse(const struct sheet_row *row, const struct sheet_field *fields, size_t field,
                 const char *wanted, struct error *error)
{
    return error_bad_file(error, "%s, row %" PRId64 ": %.*s is '%.*s', which is not %s", row->path,
                          row->number, PHRASE_SHOWN(first_name(&fields[field])),
                          PHRASE_SHOWN(row->fields[field]), wanted);
}

static int next_letter(struct phrase *name)
{
    for (; name->size > 0; name->bytes++, name->size--)
        if (isalnum((unsigned char)*name->bytes)) {
            name->size--;
            return tolower((unsigned char)*name->bytes++);
        }
    return 0;
}

static bool is_same_name(struct phrase a, struct phrase b)
{
    for (int letter; (letter = next_letter(&a)) == next_letter(&b);)
        if (!letter)
            return true;
    return false;
}

static bool find_column(const struct sheet *sheet, const struct sheet_field *field, size_t *ret)
{
    for (struct phrase names = phrase_of(field->names); names.size;) {
        struct phrase name = phrase_split(&names, '|');

        for (*ret = 0; *ret < sheet->cell_count; ++*ret)
            if (is_same_name(sheet->row.cells[*ret], name))
                return true;
    }
    return false;
}

static void try_as_header(struct sheet *sheet)
{
    struct sheet_row *row = &sheet->row;
    const struct sheet_field *missing = NULL;
    size_t matches = 0;

    for (size_t i = 0; sheet->fields[i].names; i++) {
        row->has_field[i] = find_column(sheet, &sheet->fields[i], &sheet->columns[i]);
        matches += row->has_field[i];
        if (!row->has_field[i] && sheet->fields[i].is_required && !missing)
            missing = &sheet->fields[i];
    }
    if (matches >= sheet->best_match) {
        sheet->best_match = matches + 1;
        sheet->missing = missing;
    }
    sheet->has_header = !missing;
    for (size_t i = 0; i < sheet->cell_count; i++) {
        row->headings[i] = phrase_of(phrase_copy(row->cells[i], sheet->headings[i], HEADING_SIZE));
        if (row->headings[i].size)
            row->column_count = i + 1;
    }
    if (missing)
        row->column_count = 0;
}

static int lacks_column(const struct sheet *sheet)
{
    return error_bad_file(sheet->error, "%s has no column '%.*s'; is it the profiler's file?",
                          sheet->row.path, PHRASE_SHOWN(first_name(sheet->missing)));
}

/* Where commas do not part cells, they may be decimal marks. 1,892 beside 0.5 is a thousand. */
static int check_number(struct sheet *sheet, size_t field)
{
    struct phrase cell = sheet->row.fields[field];
    char *comma = memchr(cell.bytes, ',', cell.size);

    sheet->has_decimal_points |= phrase_holds(cell, ".");
    sheet->has_decimal_commas |= comma != NULL;
    if (sheet->has_decimal_commas &&
        (sheet->has_decimal_points || csv_get_delim(&sheet->parser) == ','))
        return sheet_refuse(&sheet->row, sheet->fields, field,
                            "a plain number; save the file with decimal points and without "
                            "thousands separators",
                            sheet->error);
    return 0;
}

static void mend_decimal_comma(struct phrase cell)
{
    char *comma = cell.size ? memchr(cell.bytes, ',', cell.size) : NULL;

    if (!comma)
        return;
    *comma = '.';
    if (isnan(phrase_real(cell)))
        *comma = ',';
}

static int take_data(struct sheet *sheet)
{
    struct sheet_row *row = &sheet->row;
    int r = 0;

    /* The vendor ends every row, and fills every cell. */
    if (sheet->is_at_end && sheet->cell_count < row->column_count) {
        if (!sheet->observer)
            return error_bad_file(sheet->error, "%s is cut off in row %" PRId64, row->path,
                                  row->number);
        input_warn(sheet->observer, "truncated_file",
                   "%s is cut off in row %" PRId64 "; the rows before it were imported", row->path,
                   row->number);
        return 0;
    }
    for (size_t i = sheet->cell_count; i < row->column_count; i++)
        row->cells[i] = phrase_of(NULL);
    for (size_t i = 0; r >= 0 && sheet->fields[i].names; i++) {
        row->fields[i] = row->has_field[i] ? row->cells[sheet->columns[i]] : phrase_of(NULL);
        if (sheet->fields[i].is_number && row->fields[i].size)
            r = check_number(sheet, i);
    }
    for (size_t i = 0; sheet->has_decimal_commas && i < row->column_count; i++)
        mend_decimal_comma(row->cells[i]);
    return r ?: sheet->visit(sheet->context, row, sheet->error);
}

static void end_cell(void *bytes, size_t size, void *context)
{
    struct sheet *sheet = context;

    if (sheet->failure)
        return;
    if (sheet->cell_count == SHEET_COLUMNS_MAX) {
        sheet->failure = error_bad_file(sheet->error, "%s, row %" PRId64 " has over %d columns",
                                        sheet->row.path, sheet->row.number + 1, SHEET_COLUMNS_MAX);
        return;
    }
    if (!vector_reserve(&sheet->text, size + 1)) {
        sheet->failure = error_no_memory(sheet->error);
        return;
    }
    if (size > 0)
        memcpy(sheet->text.items + sheet->text.count, bytes, size);
    sheet->ends[sheet->cell_count++] = sheet->text.count += size;
}

static void end_row(UNUSED int terminator, void *context)
{
    struct sheet *sheet = context;
    bool is_blank = true;

    sheet->row.number++;
    for (size_t i = 0, start = 0; i < sheet->cell_count; start = sheet->ends[i++]) {
        sheet->row.cells[i] =
            phrase_trim((struct phrase){ sheet->text.items + start, sheet->ends[i] - start });
        is_blank &= sheet->row.cells[i].size == 0;
    }
    if (!sheet->failure && !is_blank && sheet->has_header) {
        sheet->failure = take_data(sheet);
    } else if (!sheet->failure && !is_blank) {
        try_as_header(sheet);
        if (!sheet->has_header && sheet->row.number > TITLE_ROWS_MAX)
            sheet->failure = lacks_column(sheet);
    }
    sheet->cell_count = sheet->text.count = sheet->unended_bytes = 0;
}

/* The one that some line at the top has most of, outside quotes. */
static char find_delimiter(struct phrase piece)
{
    static const char candidates[] = ",;\t|";
    size_t counts[sizeof(candidates)] = { 0 }, most = 0, lines = 0;
    bool is_quoted = false;
    char best = ',';

    for (size_t i = 0; i < piece.size && lines < TITLE_ROWS_MAX; i++) {
        const char *candidate = strchr(candidates, piece.bytes[i] ?: ' ');

        is_quoted ^= piece.bytes[i] == '"';
        if (piece.bytes[i] == '\n' || piece.bytes[i] == '\r') {
            if (most >= 3) /* that was the header; shapes in the rows are full of commas */
                break;
            memset(counts, 0, sizeof(counts));
            lines++;
        } else if (candidate && !is_quoted && ++counts[candidate - candidates] > most) {
            most++;
            best = *candidate;
        }
    }
    return best;
}

static int is_space(unsigned char byte)
{
    return byte == ' ';
}

static int feed(struct sheet *sheet, struct input *input)
{
    struct phrase piece;
    int r;

    for (bool is_first = true; (r = input_next(input, &piece, sheet->error)) > 0;
         is_first = false) {
        if (is_first)
            csv_set_delim(&sheet->parser, find_delimiter(piece));
        sheet->unended_bytes += piece.size;
        if (csv_parse(&sheet->parser, piece.bytes, piece.size, end_cell, end_row, sheet) !=
            piece.size)
            return error_no_memory(sheet->error);
        if (sheet->failure)
            return sheet->failure;
        if (sheet->unended_bytes > INPUT_ITEM_MAX)
            return error_bad_file(sheet->error,
                                  "%s, row %" PRId64 " does not end; is a quote missing?",
                                  sheet->row.path, sheet->row.number + 1);
    }
    return r;
}

int sheet_read(struct input_observer *observer, const char *path, const struct sheet_field *fields,
               sheet_visitor *visit, void *context, struct error *error)
{
    AUTO(sheet) sheet = calloc(1, sizeof(*sheet));
    AUTO(input) input = NULL;

    if (!sheet || csv_init(&sheet->parser, 0) != 0)
        return error_no_memory(error);
    sheet->observer = observer;
    sheet->fields = fields;
    sheet->visit = visit;
    sheet->context = context;
    sheet->error = error;
    sheet->row.path = path;
    csv_set_space_func(&sheet->parser, is_space);
    csv_set_blk_size(&sheet->parser, 64 << 10);

    int r = input_open(&input, observer, path, error) ?: feed(sheet, input);
    if (r < 0)
        return r;

    sheet->is_at_end = true;
    csv_fini(&sheet->parser, end_cell, end_row, sheet);
    if (!sheet->has_header && sheet->missing)
        return lacks_column(sheet);
    if (sheet->has_header && !input_is_cut(input))
        return sheet->failure;

    const char *state = sheet->has_header ? "cut off" : "empty";
    if (!observer)
        return error_bad_file(error, "%s is %s", path, state);
    input_warn(observer, "truncated_file", "%s is %s", path, state);
    return sheet->failure;
}
