/* Packets that both a capture and the trace buffer enqueue. */
#include "collect/agents/peer.h"
#include "collect/capture/consumer.h"

void consumer_enqueue_about(struct consumer *consumer, uint32_t source, const struct packet *given)
{
    struct packet packet = *given;

    packet.source = source;
    consumer_enqueue(consumer, &packet);
}

void consumer_enqueue_join(struct consumer *consumer, uint32_t source, const struct packet *join,
                           json_t *facts)
{
    const char *key;
    json_t *value;

    consumer_enqueue_about(consumer, source, join);
    json_object_foreach (facts, key, value)
        if (is_daemons_fact(key))
            consumer_enqueue(consumer, &(struct packet){ PACKET_FACT, source, .text = key,
                                                         .detail = json_string_value(value) });
}

void consumer_enqueue_samples(struct consumer *consumer, const struct sample *samples, size_t count,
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
        consumer_enqueue(consumer, &(struct packet){ PACKET_SAMPLES, .data = own.items,
                                                     .size = own.count * sizeof(*samples) });
}
