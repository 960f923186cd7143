/* A verb's SESSION: an id or `latest`, which the daemon has, or a path, which needs no daemon. */
#pragma once

#include <stdbool.h>

#include "store/session.h"

/* What an engine calls the file in each capture's folder. */
#define SESSION_FILE_NAME "session.db"

bool source_is_path(const char *source);

/* The daemon's session is downloaded to a temporary file, which lasts as long as it is open. */
int source_open(struct session **ret, const char *source, struct error *error);

int source_summarize(const char *source, const json_t *params, json_t **ret, struct error *error);
