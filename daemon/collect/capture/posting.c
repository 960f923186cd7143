/* Kinds of post that captures and the tape both make. */
#include "collect/agents/peer.h"
#include "collect/capture/scribe.h"

void scribe_post_about(struct scribe *scribe, uint32_t source, const struct parcel *given)
{
    struct parcel parcel = *given;

    parcel.source = source;
    scribe_post(scribe, &parcel);
}

void scribe_post_join(struct scribe *scribe, uint32_t source, const struct parcel *join,
                      json_t *facts)
{
    const char *key;
    json_t *value;

    scribe_post_about(scribe, source, join);
    json_object_foreach (facts, key, value)
        if (is_daemons_fact(key))
            scribe_post(scribe, &(struct parcel){ PARCEL_FACT, source, .text = key,
                                                  .detail = json_string_value(value) });
}

void scribe_post_samples(struct scribe *scribe, const struct sample *samples, size_t count,
                         bool (*is_own)(const void *context, pid_t pid), const void *context)
{
    AUTO_VECTOR VECTOR(struct sample) own = { 0 };
    bool is_wanted = true;

    if (!vector_reserve(&own, count))
        return;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || samples[i].pid != samples[i - 1].pid)
            is_wanted = !samples[i].pid || is_own(context, samples[i].pid);
        if (is_wanted)
            own.items[own.count++] = samples[i];
    }
    if (own.count)
        scribe_post(scribe, &(struct parcel){ PARCEL_SAMPLES, .data = own.items,
                                              .size = own.count * sizeof(*samples) });
}
