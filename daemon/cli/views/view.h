/* For verbs that show what a route of the daemon answers. */
#pragma once

#include "cli/verb.h"
#include "cli/views/table.h"

/* Prints the answer to a GET: as it is with --json, and otherwise with `print`. */
int view_route(const struct invocation *call, const char *route, void (*print)(const json_t *reply),
               struct error *error);

/* A table, or a sentence in place of an empty one. */
void view_list(const struct column *columns, const json_t *rows, const char *if_empty);
