/* A verb of the command. A new one is a `struct verb` in verbs/, and a row in verbs.h. */
#pragma once

#include "base/params.h"

#define EXIT_USAGE 2
#define EXIT_INCONCLUSIVE 3

#define VERB_TABLES_MAX 6
#define OPERANDS_ANY (-1)

/* A command line that fits its verb. */
struct invocation {
    json_t *options; /* of all the verb's tables together */
    char **operands; /* ends with NULL */
    int operand_count;
    bool wants_json, wants_help;
};

struct verb {
    const char *name;
    const char *operands; /* as the usage line shows them */
    const char *summary;  /* one line */
    const char *details;  /* or NULL */
    int min_operands, max_operands;
    bool takes_command; /* the first operand ends the options */
    const struct param *options[VERB_TABLES_MAX];
    /* Returns the exit status, or a negative errno with `error` set. */
    int (*run)(const struct invocation *call, struct error *error);
};

#define error_usage(error, ...) error_set(error, -EINVAL, "usage", __VA_ARGS__)
