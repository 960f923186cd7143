/* What jansson lacks for our replies. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

/* Fifteen digits keep nanoseconds over a day, and 0.1 stays 0.1. */
#define JSON_PRECISION JSON_REAL_PRECISION(15)

/* NAN and the infinities, which stand for unknown, become null. */
json_t *json_number_or_null(double value);

/* NULL becomes null; ill-formed UTF-8 is repaired. */
json_t *json_text_or_null(const char *text);
/* The same, but it is an empty text that becomes null. */
json_t *json_filled_or_null(const char *text);

/* A negative count or id, which stands for unknown, becomes null. */
json_t *json_count_or_null(int64_t count);

/* {"code", "message"} */
json_t *json_of_error(const struct error *error);

/* The value at a path such as "ttft_ms/p50"; "" is `root`. NULL if it is absent or null. */
json_t *json_at(const json_t *root, const char *path);

/* 0 unless that is a number. */
static inline double number_at(const json_t *root, const char *path)
{
    return json_number_value(json_at(root, path));
}

/* Empty unless that is a string. */
static inline const char *json_text_at(const json_t *root, const char *path)
{
    return json_string_value(json_at(root, path)) ?: "";
}

/*
 * Writes `value` and a newline, as every reply and --json prints it: indented, but with each short
 * object of numbers on one line. Negative on failure.
 */
int json_print(const json_t *value, FILE *file);
/* The same text, from malloc(). NULL without memory. */
char *json_print_to_text(const json_t *value, size_t *ret_size);
