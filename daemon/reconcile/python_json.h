/* JSON as Python writes it, and as editors and shells then save it. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * An array of the file's values, of which JSON Lines has several. Every number is a real; NaN and
 * the infinities become "". A message never quotes the file, which holds prompts.
 */
int python_json_load(json_t **ret, const char *path, struct error *error);
