/* Reads a copy of an agent's names and facts: see proto/arena.h. */
#pragma once

#include <stdbool.h>

#include "proto/arena.h"

/* Texts are repaired and terminated. A name has an empty value. */
typedef void catalog_visitor(void *context, enum catalog_kind kind, const char *key,
                             const char *value);

/* False if the entries are damaged. With `visit` NULL, that is all it finds out. */
bool catalog_visit(const char *entries, size_t size, catalog_visitor *visit, void *context);
