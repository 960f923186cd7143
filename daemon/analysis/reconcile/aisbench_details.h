/* AISBench's NAME_details.jsonl has a line for each request, and its times in db_data/ beside it.
 */
#pragma once

#include "analysis/reconcile/load_test.h"

/* Adds the requests that succeeded to `test->requests`, and counts the others in `ret_failed`. */
int aisbench_details_read(struct load_test *test, const char *path, size_t *ret_failed,
                          struct error *error);
