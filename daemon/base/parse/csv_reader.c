#include "base/parse/csv_reader.h"

#include <csv.h>
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

#include "base/vector.h"

#define TITLE_ROWS_MAX 20
#define HEADING_SIZE 80

struct csv_reader {
    struct input_observer *observer;
    const struct csv_field *fields;
    csv_visitor *visit;
    void *context;
    struct error *error;
    int failure;

    struct csv_parser parser;
    size_t unended_bytes;
    bool is_at_end, has_header, has_decimal_points, has_decimal_commas;
    size_t best_match;               /* the most fields that any row has named */
    const struct csv_field *missing; /* from that row */
    size_t columns[CSV_FIELDS_MAX];  /* of the fields */
    VECTOR(char) text;               /* of the row so far */
    size_t ends[CSV_COLUMNS_MAX], cell_count;
    char headings[CSV_COLUMNS_MAX][HEADING_SIZE];
    struct csv_row row;
};

static void csv_reader_free(struct csv_reader *reader)
{
    if (!reader)
        return;
    csv_free(&reader->parser);
    vector_clear(&reader->text);
    free(reader);
}
DEFINE_AUTO(csv_reader)

static struct strview first_name(const struct csv_field *field)
{
    struct strview names = strview_of(field->names);

    return strview_split(&names, '|');
}

int csv_refuse(const struct csv_row *row, const struct csv_field *fields, size_t field,
               const char *wanted, struct error *error)
{
    return error_bad_file(error, "%s, row %" PRId64 ": %.*s is '%.*s', which is not %s", row->path,
                          row->number, STRVIEW_SHOWN(first_name(&fields[field])),
                          STRVIEW_SHOWN(row->fields[field]), wanted);
}

static int next_letter(struct strview *name)
{
    for (; name->size > 0; name->bytes++, name->size--)
        if (isalnum((unsigned char)*name->bytes)) {
            name->size--;
            return tolower((unsigned char)*name->bytes++);
        }
    return 0;
}

static bool is_same_name(struct strview a, struct strview b)
{
    for (int letter; (letter = next_letter(&a)) == next_letter(&b);)
        if (!letter)
            return true;
    return false;
}

static bool find_column(const struct csv_reader *reader, const struct csv_field *field, size_t *ret)
{
    for (struct strview names = strview_of(field->names); names.size;) {
        struct strview name = strview_split(&names, '|');

        for (*ret = 0; *ret < reader->cell_count; ++*ret)
            if (is_same_name(reader->row.cells[*ret], name))
                return true;
    }
    return false;
}

static void try_as_header(struct csv_reader *reader)
{
    struct csv_row *row = &reader->row;
    const struct csv_field *missing = NULL;
    size_t matches = 0;

    for (size_t i = 0; reader->fields[i].names; i++) {
        row->has_field[i] = find_column(reader, &reader->fields[i], &reader->columns[i]);
        matches += row->has_field[i];
        if (!row->has_field[i] && reader->fields[i].is_required && !missing)
            missing = &reader->fields[i];
    }
    if (matches >= reader->best_match) {
        reader->best_match = matches + 1;
        reader->missing = missing;
    }
    reader->has_header = !missing;
    for (size_t i = 0; i < reader->cell_count; i++) {
        row->headings[i] =
            strview_of(strview_copy(row->cells[i], reader->headings[i], HEADING_SIZE));
        if (row->headings[i].size)
            row->column_count = i + 1;
    }
    if (missing)
        row->column_count = 0;
}

static int lacks_column(const struct csv_reader *reader)
{
    return error_bad_file(reader->error, "%s has no column '%.*s'; is it the profiler's file?",
                          reader->row.path, STRVIEW_SHOWN(first_name(reader->missing)));
}

/* Where commas do not part cells, they may be decimal marks. 1,892 beside 0.5 is a thousand. */
static int check_number(struct csv_reader *reader, size_t field)
{
    struct strview cell = reader->row.fields[field];
    char *comma = memchr(cell.bytes, ',', cell.size);

    reader->has_decimal_points |= strview_holds(cell, ".");
    reader->has_decimal_commas |= comma != NULL;
    if (reader->has_decimal_commas &&
        (reader->has_decimal_points || csv_get_delim(&reader->parser) == ','))
        return csv_refuse(&reader->row, reader->fields, field,
                          "a plain number; save the file with decimal points and without "
                          "thousands separators",
                          reader->error);
    return 0;
}

static void mend_decimal_comma(struct strview cell)
{
    char *comma = cell.size ? memchr(cell.bytes, ',', cell.size) : NULL;

    if (!comma)
        return;
    *comma = '.';
    if (isnan(strview_real(cell)))
        *comma = ',';
}

static int take_data(struct csv_reader *reader)
{
    struct csv_row *row = &reader->row;
    int r = 0;

    /* The vendor ends every row, and fills every cell. */
    if (reader->is_at_end && reader->cell_count < row->column_count) {
        if (!reader->observer)
            return error_bad_file(reader->error, "%s is cut off in row %" PRId64, row->path,
                                  row->number);
        input_warn(reader->observer, "truncated_file",
                   "%s is cut off in row %" PRId64 "; the rows before it were imported", row->path,
                   row->number);
        return 0;
    }
    for (size_t i = reader->cell_count; i < row->column_count; i++)
        row->cells[i] = strview_of(NULL);
    for (size_t i = 0; r >= 0 && reader->fields[i].names; i++) {
        row->fields[i] = row->has_field[i] ? row->cells[reader->columns[i]] : strview_of(NULL);
        if (reader->fields[i].is_number && row->fields[i].size)
            r = check_number(reader, i);
    }
    for (size_t i = 0; reader->has_decimal_commas && i < row->column_count; i++)
        mend_decimal_comma(row->cells[i]);
    return r ?: reader->visit(reader->context, row, reader->error);
}

static void end_cell(void *bytes, size_t size, void *context)
{
    struct csv_reader *reader = context;

    if (reader->failure)
        return;
    if (reader->cell_count == CSV_COLUMNS_MAX) {
        reader->failure = error_bad_file(reader->error, "%s, row %" PRId64 " has over %d columns",
                                         reader->row.path, reader->row.number + 1, CSV_COLUMNS_MAX);
        return;
    }
    if (!vector_reserve(&reader->text, size + 1)) {
        reader->failure = error_no_memory(reader->error);
        return;
    }
    if (size > 0)
        memcpy(reader->text.items + reader->text.count, bytes, size);
    reader->ends[reader->cell_count++] = reader->text.count += size;
}

static void end_row(UNUSED int terminator, void *context)
{
    struct csv_reader *reader = context;
    bool is_blank = true;

    reader->row.number++;
    for (size_t i = 0, start = 0; i < reader->cell_count; start = reader->ends[i++]) {
        reader->row.cells[i] =
            strview_trim((struct strview){ reader->text.items + start, reader->ends[i] - start });
        is_blank &= reader->row.cells[i].size == 0;
    }
    if (!reader->failure && !is_blank && reader->has_header) {
        reader->failure = take_data(reader);
    } else if (!reader->failure && !is_blank) {
        try_as_header(reader);
        if (!reader->has_header && reader->row.number > TITLE_ROWS_MAX)
            reader->failure = lacks_column(reader);
    }
    reader->cell_count = reader->text.count = reader->unended_bytes = 0;
}

/* The one that some line at the top has most of, outside quotes. */
static char find_delimiter(struct strview piece)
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

static int feed(struct csv_reader *reader, struct input *input)
{
    struct strview piece;
    int r;

    for (bool is_first = true; (r = input_next(input, &piece, reader->error)) > 0;
         is_first = false) {
        if (is_first)
            csv_set_delim(&reader->parser, find_delimiter(piece));
        reader->unended_bytes += piece.size;
        if (csv_parse(&reader->parser, piece.bytes, piece.size, end_cell, end_row, reader) !=
            piece.size)
            return error_no_memory(reader->error);
        if (reader->failure)
            return reader->failure;
        if (reader->unended_bytes > INPUT_ITEM_MAX)
            return error_bad_file(reader->error,
                                  "%s, row %" PRId64 " does not end; is a quote missing?",
                                  reader->row.path, reader->row.number + 1);
    }
    return r;
}

int csv_read(struct input_observer *observer, const char *path, const struct csv_field *fields,
             csv_visitor *visit, void *context, struct error *error)
{
    AUTO(csv_reader) reader = calloc(1, sizeof(*reader));
    AUTO(input) input = NULL;

    if (!reader || csv_init(&reader->parser, 0) != 0)
        return error_no_memory(error);
    reader->observer = observer;
    reader->fields = fields;
    reader->visit = visit;
    reader->context = context;
    reader->error = error;
    reader->row.path = path;
    csv_set_space_func(&reader->parser, is_space);
    csv_set_blk_size(&reader->parser, 64 << 10);

    int r = input_open(&input, observer, path, error) ?: feed(reader, input);
    if (r < 0)
        return r;

    reader->is_at_end = true;
    csv_fini(&reader->parser, end_cell, end_row, reader);
    if (!reader->has_header && reader->missing)
        return lacks_column(reader);
    if (reader->has_header && !input_is_cut(input))
        return reader->failure;

    const char *state = reader->has_header ? "cut off" : "empty";
    if (!observer)
        return error_bad_file(error, "%s is %s", path, state);
    input_warn(observer, "truncated_file", "%s is %s", path, state);
    return reader->failure;
}
