/* Other profilers' output, as a session. A new format is an importer, and a row in import.c. */
#pragma once

#include "base/params.h"
#include "session/record/recording.h"

struct import {
    const char *path;     /* what the user named: a file or a folder */
    const char *output;   /* the session file to create. The caller removes it after a failure */
    const json_t *params; /* of import_params */
    void (*progress)(const char *format, ...) PRINTF(1);
};

struct importer {
    const char *name;
    const char *looks_for; /* in the message that nothing was found */
    /* Whether `path` is, or holds, this format. It goes by names, and reads little. */
    bool (*probe)(const char *path);
    int (*run)(const struct import *import, struct error *error);
};

extern const struct param import_params[];

/* Runs the first importer whose probe says yes. */
int import_run(const struct import *import, struct error *error);

/*
 * For importers: a recording at the output, with the user's name and labels, that opened at
 * `origin_unix_ns`. Its sources' times are Unix times too. End it with import_finish().
 */
int import_begin(struct recording **ret, const struct import *import, const char *format,
                 int64_t origin_unix_ns, struct error *error);
int import_finish(struct recording *recording, int64_t duration_ns, struct error *error);

/* For a finished session that has learnt only since when it opened: an id that says so. */
int import_rename(const struct import *import, struct error *error);
