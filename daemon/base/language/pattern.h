/* Finds the format that a finished English text was made from, and its values. */
#pragma once

#include "base/language/catalogue.h"
#include "base/parse/strview.h"

struct pattern_match {
    const struct translation *entry;
    struct strview values[PATTERN_VALUES_MAX];
    size_t count;
};

/* The first row of `table` that fits the whole of `text`. */
bool pattern_find(struct pattern_match *match, const struct translation *table,
                  struct strview text);

/* The entry's English with these in place of its values. From malloc(), or NULL. */
char *pattern_fill(const struct translation *entry, const char *text, const char *number);
