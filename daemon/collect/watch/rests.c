#include "collect/watch/rests.h"

#include <sys/param.h>

#include "proto/hash.h"

#define CLEARLY_WORSE 2

static bool is_resting(const struct rest *rest, int64_t interval_ns, int64_t now_ns)
{
    return rest->since_ns && now_ns - rest->since_ns < interval_ns;
}

static struct rest *find_rest(struct rest places[static RESTS_MAX], uint64_t instance,
                              int64_t interval_ns, int64_t now_ns)
{
    struct rest *vacant = NULL;

    for (struct rest *rest = places; rest < places + RESTS_MAX; rest++) {
        if (rest->since_ns && rest->instance == instance)
            return rest;
        if (!vacant && !is_resting(rest, interval_ns, now_ns))
            vacant = rest;
    }
    return vacant ?: &places[RESTS_MAX - 1];
}

bool rests_admit(struct rests *rests, const struct firing *firing, int64_t interval_ns,
                 bool is_saving, int64_t now_ns)
{
    uint64_t instance = hash_text(0, firing->instance ?: "");
    struct rest *rest = find_rest(rests->places[firing->trigger], instance, interval_ns, now_ns);
    bool rests_on = is_resting(rest, interval_ns, now_ns);
    /* A stall fires again as it grows, with the time at which it began. */
    bool is_saved =
        firing->trigger == TRIGGER_STALL && rest->since_ns && rest->time_ns == firing->time_ns;

    if (is_saved || (rests_on && is_saving)) {
        rest->severity = MAX(rest->severity, firing->severity);
        return false;
    }
    if (rests_on && firing->severity < CLEARLY_WORSE * rest->severity)
        return false;
    *rest = (struct rest){ instance, now_ns, firing->time_ns, firing->severity };
    return true;
}
