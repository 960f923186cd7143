/* Everything that can be made from a session. HTTP and the command both serve this one table. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/params.h"
#include "session/cache.h"

/* A session, and after it any reruns of it. */
struct session_runs {
    struct session *items[1 + PARAM_ITEMS_MAX];
    size_t count;
};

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
    bool is_of_stacks;    /* likewise, if it has stacks */
    /* It needs far more memory than one that reads a row at a time, and its output is bounded. */
    bool is_analysis;
    enum cache_entry cache_entry; /* where `write` keeps its answer */
    /* If set, it takes the place of `write` when the parameter `baseline` names a session. */
    int (*write_against)(const struct session_runs *baseline, const struct session_runs *runs,
                         const json_t *params, FILE *out, struct error *error);
};

/* Ends with a row that has no name. The "summary" is also the reply to POST /stop_profile. */
extern const struct product products[];

/* NULL if there is none. */
const struct product *product_find(const char *name);

typedef int product_builder(struct session *session, const json_t *params, json_t **ret,
                            struct error *error);

/* summary_build() and findings_build(), computed once if the session keeps answers. */
int product_summary(struct session *session, const json_t *params, json_t **ret,
                    struct error *error);
int product_findings(struct session *session, const json_t *params, json_t **ret,
                     struct error *error);

/* The one answer that takes reruns. */
int product_write_comparison(const struct session_runs *baseline, const struct session_runs *runs,
                             const json_t *params, FILE *out, struct error *error);

/* Gives the reason why this session's table is empty; or NULL, as for any other product. */
int product_why_empty(const struct product *product, struct session *session, const char **ret,
                      struct error *error);
