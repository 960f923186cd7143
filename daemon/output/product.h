/* Everything that can be made from a session. HTTP and the command both serve this one table. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/params.h"
#include "session/session.h"

struct product {
    const char *name; /* the NAME of GET /sessions/{id}/NAME */
    const char *content_type;
    const struct param *params;
    /* A file is streamed and may be long. Anything else is a JSON answer of bounded size. */
    bool is_file;
    /*
     * Runs on any thread. Checks its parameters before its first byte, and gives up soon after
     * `out` has failed, as it does when a client hangs up.
     */
    int (*write)(struct session *session, const json_t *params, FILE *out, struct error *error);
    /* Of a table: a query that finds a row if it has data, and what to say if not. */
    const char *data_sql, *why_empty;
    bool is_of_operators; /* a folder of exports has it only if the session has operators */
};

/* Ends with a row that has no name. The "summary" is also the reply to POST /stop_profile. */
extern const struct product products[];

/* NULL if there is none. */
const struct product *product_find(const char *name);

/* Gives the reason why this session's table is empty; or NULL, as for any other product. */
int product_why_empty(const struct product *product, struct session *session, const char **ret,
                      struct error *error);
