/*
 * A CSV file of any size, row by row, with its columns found by name. It may have been through a
 * spreadsheet: semicolons or tabs, decimal commas, blank rows and a title above the header are
 * fine.
 */
#pragma once

#include "base/parse/input.h"

#define SHEET_COLUMNS_MAX 16384 /* as in a spreadsheet */
#define SHEET_FIELDS_MAX 24

/* A list of these ends with one that has no names. */
struct sheet_field {
    const char *names; /* any of "a|b"; case, spaces and underscores do not count */
    bool is_required;
    bool is_number;
};

struct sheet_row {
    const char *path;
    int64_t number; /* as a spreadsheet counts, but for empty lines */
    struct phrase fields[SHEET_FIELDS_MAX];
    bool has_field[SHEET_FIELDS_MAX];
    size_t column_count;
    struct phrase headings[SHEET_COLUMNS_MAX], cells[SHEET_COLUMNS_MAX];
};

typedef int sheet_visitor(void *context, const struct sheet_row *row, struct error *error);

/*
 * A last row that breaks off is left out, with a warning; with no `observer` to warn, it is an
 * error. Cells have been through phrase_trim().
 */
int sheet_read(struct input_observer *observer, const char *path, const struct sheet_field *fields,
               sheet_visitor *visit, void *context, struct error *error);

/* Says that this field's value is not `wanted`. */
int sheet_refuse(const struct sheet_row *row, const struct sheet_field *fields, size_t field,
                 const char *wanted, struct error *error);
