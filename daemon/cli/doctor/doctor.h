/* What is wrong with this node's set-up. It only looks: it opens no device and changes nothing. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/error.h"

struct doctor_input {
    const char *config_path; /* NULL: the installed one, if there is one */
    const char *url;
    const json_t *status, *agents; /* the daemon's; or NULL, and then: */
    const struct error *silence;
    const pid_t *pids; /* if any, only the engines at or below these */
    size_t pid_count;
};

/*
 * Gives {"status", "checks": [{"check", "status", "pid", "message", "remedy"}]}. A status is ok,
 * warning, unknown or failed, and the first is the worst of the others.
 */
int doctor_examine(const struct doctor_input *input, json_t **ret, struct error *error);
