/*
 * Which firings are worth a session. After a save, that trigger rests for that instance, so that
 * frequent slow steps neither fill the disk nor hide a dead worker. Only a firing that is clearly
 * worse than what was saved ends the rest early.
 */
#pragma once

#include "collect/watch/watch.h"

#define RESTS_MAX 32 /* for each trigger; further instances share the last */

/* All zeroes is a new one. */
struct rests {
    struct rest {
        uint64_t instance;
        int64_t since_ns; /* 0 in an empty place */
        int64_t time_ns;  /* of the firing that was saved */
        double severity;  /* the worst that a session holds */
    } places[TRIGGER_COUNT][RESTS_MAX];
};

/*
 * Whether the firing calls for a session; if so, a rest of `interval_ns` begins. With `is_saving`,
 * one is about to be saved anyway, and will hold it.
 */
bool rests_admit(struct rests *rests, const struct firing *firing, int64_t interval_ns,
                 bool is_saving, int64_t now_ns);
