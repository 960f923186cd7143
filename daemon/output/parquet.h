/* Writes a flat Parquet table, one row group in memory at a time. Every column may hold nulls. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* By the format's own numbers. */
enum parquet_type {
    PARQUET_INTEGER = 2,
    PARQUET_REAL = 5,
    PARQUET_TEXT = 6,
};

struct parquet;

int parquet_new(struct parquet **ret, FILE *out, struct error *error);
void parquet_free(struct parquet *parquet);
DEFINE_AUTO(parquet)

/* Before the first row. `name` must outlive the writer. */
int parquet_add_column(struct parquet *parquet, const char *name, enum parquet_type type,
                       struct error *error);

/* A row is one of these for each column in turn, of its type, and then parquet_end_row(). */
void parquet_null(struct parquet *parquet);
void parquet_integer(struct parquet *parquet, int64_t value);
void parquet_real(struct parquet *parquet, double value);
/* NULL is null. Ill-formed UTF-8 is repaired. */
void parquet_text(struct parquet *parquet, const char *text);
/* The same, for a column that has this text in every row. */
void parquet_constant(struct parquet *parquet, const char *text);
int parquet_end_row(struct parquet *parquet, struct error *error);

int parquet_finish(struct parquet *parquet, struct error *error);
