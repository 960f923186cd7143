/* What a run lost, beyond the events that its receipt counts as dropped. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "session/session.h"

struct losses {
    json_t *events;   /* an array of {"what"} */
    bool lacks_power; /* of a device, for a part of the window or all of it */
    double cpu_wait;  /* the share of time, of the process that waited most for a CPU; or NAN */
};

int losses_read(struct losses *losses, struct session *session, struct error *error);
