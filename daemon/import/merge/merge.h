/* Makes one session of several nodes' sessions, on one clock. */
#pragma once

#include "session/session.h"

struct merge_input {
    struct session *session;
    json_t *late_reading; /* of its clock, taken after the window had closed; or NULL */
};

struct merge {
    const struct merge_input *inputs;
    size_t count;
    const json_t *absences; /* texts that say which nodes are missing, and why; or NULL */
    bool mixes_captures;
    const char *output; /* is overwritten; after a failure, delete it */
    void (*progress)(const char *format, ...) PRINTF(1);
};

int merge_run(const struct merge *merge, struct error *error);
