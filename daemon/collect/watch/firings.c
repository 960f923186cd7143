#include "collect/watch/firings.h"

#include <sys/param.h>

#include "base/text.h"

static struct folded_firing *place_for(folded_firings *firings, const struct firing *firing)
{
    const char *instance = firing->instance ?: "";

    VECTOR_FOREACH (folded, firings)
        if (folded->trigger == firing->trigger && text_equal(folded->instance, instance))
            return folded;

    struct folded_firing fresh = { firing->trigger, .time_ns = firing->time_ns };
    snprintf(fresh.instance, sizeof(fresh.instance), "%s", instance);
    return vector_push(firings, fresh) ? &firings->items[firings->count - 1] : NULL;
}

void firings_fold(folded_firings *firings, const struct firing *firing, bool is_due)
{
    struct folded_firing *folded = place_for(firings, firing);

    if (!folded)
        return;
    folded->time_ns = MIN(folded->time_ns, firing->time_ns);
    folded->is_due |= is_due;
    if (folded->count++ && firing->severity <= folded->severity)
        return;
    folded->severity = firing->severity;
    snprintf(folded->message, sizeof(folded->message), "%s", firing->message);
}
