/* A command line, read against a verb's tables; and the help that is made from the same tables. */
#pragma once

#include "cli/verb.h"

/* Moves the operands to the front of `arguments`, which ends with NULL. */
int options_parse(const struct verb *verb, char **arguments, struct call *call,
                  struct error *error);

bool options_is_help(const char *argument);
void options_print_help(const struct verb *verb);

/* A new object with those of the call's options that `table` describes. */
json_t *options_of(const struct call *call, const struct param *table);
