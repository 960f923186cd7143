/* A verb's SESSION: an id or `latest`, which the daemon has, or a path, which needs no daemon. */
#pragma once

#include <stdbool.h>

#include "session/session.h"

/* What an engine calls the file in each capture's folder. */
#define SESSION_FILE_NAME "session.db"

/* Asks the daemon only about a word that also names something here which is not a session. */
bool source_is_path(const char *source);

/* The daemon's session is downloaded to a temporary file, which lasts as long as it is open. */
int source_open(struct session **ret, const char *source, struct error *error);

typedef int session_question(struct session *session, const json_t *params, json_t **ret,
                             struct error *error);

/* The daemon answers for its own sessions, at /sessions/ID and then `route`; `build` for a file. */
int source_ask(const char *source, const char *route, session_question *build, const json_t *params,
               json_t **ret, struct error *error);
