/* The windows that have ended, for a stop that comes after the end. */
#pragma once

#include "collect/capture/capture.h"

struct stopped {
    char id[SESSION_ID_SIZE];
    char opener[SCOPE_TEXT_SIZE]; /* as scope_text() */
    int failure;
    struct error error;
};

/* Oldest first. */
typedef VECTOR(struct stopped) stopped_windows;

struct stopped stopped_from(const struct capture *capture);

void stopped_remember(stopped_windows *windows, const struct capture *capture);
/* Those whose stop an earlier daemon left owing. Waits for the disk. */
void stopped_recall(stopped_windows *windows, struct store *store);

/* The last that `scope` opened and that has this `id`, or NULL. Either may be NULL, for any. */
const struct stopped *stopped_find(const stopped_windows *windows, const struct engine_scope *scope,
                                   const char *id);
