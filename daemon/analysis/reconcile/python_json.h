/* A tester's JSON or JSON Lines of any size, of which only what the caller keeps takes memory. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * Called when an item of a list is whole, or a value at the top. `path` is the way to it, such as
 * "requests/successful/#", or "" at the top. What it leaves in `item` goes into the list: the item,
 * something smaller in its place, or NULL for nothing. A negative result ends the reading.
 */
typedef int python_json_filter(void *context, const char *path, json_t **item, struct error *error);

/*
 * Every number is a real, NaN and the infinities are "", and long strings are cut. A message never
 * quotes the file, which holds prompts. Reads pipes too.
 */
int python_json_read(const char *path, python_json_filter *filter, void *context,
                     struct error *error);
