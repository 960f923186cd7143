/* Firings, folded into one for each trigger and instance: a slow step makes every request late. */
#pragma once

#include "base/vector.h"
#include "collect/watch/watch.h"

struct folded_firing {
    enum trigger trigger;
    char instance[MODEL_NAME_SIZE]; /* empty for a device */
    unsigned count;
    int64_t time_ns; /* the earliest */
    double severity; /* the worst one's, as is the message */
    char message[FIRING_MESSAGE_SIZE];
    bool is_due; /* any of them called for a session */
};

typedef VECTOR(struct folded_firing) folded_firings;

/* There are at most so many as triggers times models. Without memory, the firing is left out. */
void firings_fold(folded_firings *firings, const struct firing *firing, bool is_due);
