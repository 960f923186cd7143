/*
 * Named, typed parameters. A table describes them once; a query string, a JSON body, a command
 * line and the configuration file are all checked against it, with the same messages.
 *
 * The values live in a JSON object, each in the form that its type names below.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define PARAM_ITEMS_MAX 64
#define PARAM_TABLES_MAX 2

enum param_type {
    PARAM_TEXT,     /* a string of `min` to `max` bytes */
    PARAM_CHOICE,   /* a string from `choices` */
    PARAM_BOOLEAN,  /* true or false; as text also yes, no, on, off, 1, 0 */
    PARAM_INTEGER,  /* an integer from `min` to `max` */
    PARAM_NUMBER,   /* a real from `min` to `max` */
    PARAM_DURATION, /* seconds, as a real; as text also 500ms, 30s, 5m, 2h, 7d */
    PARAM_SIZE,     /* bytes, as an integer; as text also 64K, 512M, 2G, 1T */
    PARAM_LIST,     /* an array of strings as for TEXT or CHOICE; as text a,b. Repeats add up */
    PARAM_PAIRS,    /* an object of such strings; as text k=v,k=v. Repeats add up */
};

/* A table ends with a row that has no name. */
struct param {
    const char *name;
    enum param_type type;
    double min, max;
    const char *const *choices; /* ends with NULL */
    const char *help;
};

/* Tables that are taken together. The rest are NULL. */
struct param_tables {
    const struct param *each[PARAM_TABLES_MAX];
};
// clang-format off
#define PARAM_TABLES(...) { { __VA_ARGS__ } }
// clang-format on

/* `table` may be NULL. */
const struct param *params_find(const struct param *table, const char *name);

/* The table that has the name. NULL if none has, and `error` then lists the names of all. */
const struct param *params_table_with(struct param_tables tables, const char *name,
                                      struct error *error);

/* -ENOENT if the table has no such name, -EINVAL for a bad value. A JSON null sets nothing. */
int params_set(json_t *params, const struct param *table, const char *name, json_t *value,
               struct error *error);
int params_set_text(json_t *params, const struct param *table, const char *name, const char *text,
                    struct error *error);

/* `params` may be NULL. */
const char *params_text(const json_t *params, const char *name, const char *fallback);
double params_number(const json_t *params, const char *name, double fallback);
int64_t params_integer(const json_t *params, const char *name, int64_t fallback);
int64_t params_ns(const json_t *params, const char *name, int64_t fallback_ns);
bool params_flag(const json_t *params, const char *name, bool fallback);

/* A new object with those that the table has, in its order. Either may be NULL. */
json_t *params_select(const json_t *params, const struct param *table);

/* Whether the list holds `item`. */
bool params_has_item(const json_t *params, const char *name, const char *item);
