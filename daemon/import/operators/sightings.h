/*
 * Operators as a trace shows them. The table of kernels knows more about each, but not its track or
 * its launch; so these wait for that table, and stand in where there is none.
 */
#pragma once

#include "import/operators/loader.h"

enum sighting_role {
    ROLE_KERNEL,
    ROLE_COLLECTIVE,
    ROLE_HOST_OPERATOR, /* counts only where no device ran anything */
};

struct sighting {
    enum sighting_role role;
    int64_t device, track, stream;
    int64_t label; /* its detail is the core, or on the host the shapes */
    int64_t start_ns, duration_ns;
};

void sightings_add(struct loader *loader, const struct sighting *sighting);

void sightings_add_as_kernels(struct loader *loader);
