/* A command line, read against a verb's tables; and the help that is made from the same tables. */
#pragma once

#include "cli/verb.h"

/* Moves the operands to the front of `arguments`, which ends with NULL. */
int options_parse(const struct verb *verb, char **arguments, struct invocation *call,
                  struct error *error);

bool options_is_help(const char *argument);
void options_print_help(const struct verb *verb);

/* An option, as people read of it. */
struct option_text {
    char name[80];           /* as --sample-hz */
    const char *letter;      /* or NULL */
    const char *placeholder; /* with a space before it, or empty */
    char help[1024];
};

void options_visit(const struct verb *verb, void (*visit)(const struct option_text *option));

/* The option that `argument` names, if the next argument must be its value. Otherwise NULL. */
const struct param *options_awaiting_value(const struct verb *verb, const char *argument);

/* A new object with those of the call's options that `table` describes. */
json_t *options_of(const struct invocation *call, const struct param *table);
