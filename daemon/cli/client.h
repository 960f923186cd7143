/* Calls to the daemon at $NPUPROF_URL, with $NPUPROF_TOKEN. Its errors become ours. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define CLIENT_DEFAULT_URL "http://127.0.0.1:9910"

const char *client_url(void);

/* How long a silent daemon is waited for, from now on. */
void client_set_patience(long seconds);

/* `params`, which may be NULL, go in the body of a POST and in the query of anything else. */
int client_call(const char *method, const char *route, const json_t *params, json_t **ret,
                struct error *error);

/* As that, for /sessions/ID and then `suffix`. */
int client_call_session(const char *method, const char *id, const char *suffix,
                        const json_t *params, json_t **ret, struct error *error);

/* Writes the session's file to `out`. */
int client_download_session(const char *id, FILE *out, struct error *error);
