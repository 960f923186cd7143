/*
 * A CSV file of any size, row by row, with its columns found by name. It may have been through a
 * spreadsheet: semicolons or tabs, decimal commas, blank rows and a title above the header are
 * fine.
 */
#pragma once

#include "base/parse/input.h"

#define CSV_COLUMNS_MAX 16384 /* as in a spreadsheet */
#define CSV_FIELDS_MAX 24

/* A list of these ends with one that has no names. */
struct csv_field {
    const char *names; /* any of "a|b"; case, spaces and underscores do not count */
    bool is_required;
    bool is_number;
};

struct csv_row {
    const char *path;
    int64_t number; /* as a spreadsheet counts, but for empty lines */
    struct strview fields[CSV_FIELDS_MAX];
    bool has_field[CSV_FIELDS_MAX];
    size_t column_count;
    struct strview headings[CSV_COLUMNS_MAX], cells[CSV_COLUMNS_MAX];
};

typedef int csv_visitor(void *context, const struct csv_row *row, struct error *error);

/*
 * A last row that breaks off is left out, with a warning; with no `observer` to warn, it is an
 * error. Cells have been through strview_trim().
 */
int csv_read(struct input_observer *observer, const char *path, const struct csv_field *fields,
             csv_visitor *visit, void *context, struct error *error);

/* Says that this field's value is not `wanted`. */
int csv_refuse(const struct csv_row *row, const struct csv_field *fields, size_t field,
               const char *wanted, struct error *error);
