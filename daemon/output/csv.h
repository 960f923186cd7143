/* Rows of CSV, as RFC 4180 has them but with bare newlines. An unknown value is an empty cell. */
#pragma once

#include "output/stream.h"

struct csv {
    struct stream *stream;
    bool is_in_row;
};

/* Begins a cell, whose content the caller writes. */
void csv_cell(struct csv *csv);
void csv_end_row(struct csv *csv);

/* Text that a spreadsheet would run as a formula gets an apostrophe in front. */
void csv_text(struct csv *csv, const char *text);

void csv_number(struct csv *csv, double value);

/* `text` as a Python string literal, for the inside of a quoted cell. */
void csv_python_string(struct csv *csv, const char *text);
