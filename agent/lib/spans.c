/* Spans and counters. */
#include "producer.h"
#include "proxy.h"

uint64_t npuprof_now(void)
{
    return monotonic_ns();
}

/* A nested span is one event, written when it ends: a full ring cannot keep half of it. */
void npuprof_span_begin(uint32_t name)
{
    struct producer *producer = producer_get(false);

    if (!producer)
        return;

    uint32_t depth = producer->depth++;
    if (UNLIKELY(depth >= RING_DEPTH))
        return;

    struct open_span *span = &producer->ring->open[depth];
    atomic_store_explicit(&span->name, name, memory_order_relaxed);
    atomic_store_explicit(&span->start_ticks, producer_ticks(producer), memory_order_relaxed);
    atomic_store_explicit(&producer->ring->depth, depth + 1, memory_order_release);
}

void npuprof_span_end(void)
{
    struct producer *producer = producer_get(true);

    if (!producer || !producer->depth) /* it began before the window did */
        return;

    uint64_t end = producer_ticks(producer);
    uint32_t depth = --producer->depth;
    if (UNLIKELY(depth >= RING_DEPTH)) {
        producer_drop(producer, AGENT_DROP_TOO_DEEP);
        return;
    }
    atomic_store_explicit(&producer->ring->depth, depth, memory_order_relaxed);

    struct record_span *record = producer_reserve(producer, sizeof(*record));
    if (!record)
        return;

    struct open_span *span = &producer->ring->open[depth];
    uint32_t name = atomic_load_explicit(&span->name, memory_order_relaxed);
    *record = (struct record_span){
        .header = record_header(RECORD_NESTED_SPAN, sizeof(*record), name),
        .start = atomic_load_explicit(&span->start_ticks, memory_order_relaxed),
        .end = end,
    };
    producer_publish(producer, sizeof(*record));
}

static size_t text_size(const struct npuprof_attribute *attribute)
{
    bool has_text = attribute->type == NPUPROF_TEXT && attribute->value.text;

    return has_text ? strnlen(attribute->value.text, RECORD_TEXT_MAX) : 0;
}

static char *put_attribute(char *out, const struct npuprof_attribute *attribute)
{
    struct record_attribute *record = (struct record_attribute *)out;
    size_t size = text_size(attribute);

    *record =
        (struct record_attribute){ attribute->name, attribute->type, { attribute->value.integer } };
    if (attribute->type == NPUPROF_TEXT)
        record->text_size = size;
    if (size)
        memcpy(record + 1, attribute->value.text, size);
    return out + sizeof(*record) + record_pad(size, RECORD_ALIGN);
}

/* With a `tid`, it is a proxy's. */
__attribute__((always_inline)) static inline void
write_span(uint32_t tid, uint32_t name, uint64_t start_ns, uint64_t end_ns,
           const struct npuprof_attribute *attributes, size_t count)
{
    struct producer *producer = producer_get(true);
    size_t fixed_size = tid ? sizeof(struct record_proxy_span) : sizeof(struct record_span);
    uint64_t size = fixed_size;

    if (!producer)
        return;
    if (end_ns < start_ns || (count && !attributes)) {
        producer_drop(producer, AGENT_DROP_INVALID);
        return;
    }
    for (size_t i = 0; i < count; i++)
        size +=
            sizeof(struct record_attribute) + record_pad(text_size(&attributes[i]), RECORD_ALIGN);

    struct record_span *record = producer_reserve(producer, size);
    if (!record)
        return;
    *record =
        (struct record_span){ record_header(tid ? RECORD_PROXY_SPAN : RECORD_SPAN, size, name),
                              start_ns, end_ns };
    if (tid)
        ((struct record_proxy_span *)record)->tid = tid;

    char *out = (char *)record + fixed_size;
    for (size_t i = 0; i < count; i++)
        out = put_attribute(out, &attributes[i]);
    producer_publish(producer, size);
}

void npuprof_span_record(uint32_t name, uint64_t start_ns, uint64_t end_ns,
                         const struct npuprof_attribute *attributes, size_t count)
{
    if (count)
        write_span(0, name, start_ns, end_ns, attributes, count);
    else /* inlined without the loops: this is every `with span()` of Python */
        write_span(0, name, start_ns, end_ns, NULL, 0);
}

void proxy_record_span(uint32_t tid, uint32_t name, uint64_t start_ns, uint64_t end_ns,
                       const struct npuprof_attribute *attributes, size_t count)
{
    write_span(tid, name, start_ns, end_ns, attributes, count);
}

void npuprof_counter(uint32_t name, double value)
{
    struct producer *producer = producer_get(true);
    struct record_counter *record = producer ? producer_reserve(producer, sizeof(*record)) : NULL;

    if (!record)
        return;
    *record = (struct record_counter){ record_header(RECORD_COUNTER, sizeof(*record), name),
                                       producer_ticks(producer), value };
    producer_publish(producer, sizeof(*record));
}

void proxy_record_counter(uint32_t name, uint64_t time_ns, double value)
{
    struct producer *producer = producer_get(true);
    struct record_counter *record = producer ? producer_reserve(producer, sizeof(*record)) : NULL;

    if (!record)
        return;
    *record = (struct record_counter){ record_header(RECORD_PROXY_COUNTER, sizeof(*record), name),
                                       time_ns, value };
    producer_publish(producer, sizeof(*record));
}

void proxy_count_drops(enum agent_drop cause, uint64_t count)
{
    if (npuprof_enabled())
        atomic_fetch_add_explicit(&shared.arena->dropped[cause], count, memory_order_relaxed);
}

_Static_assert((int)NPUPROF_INTEGER == ATTRIBUTE_INTEGER &&
                   (int)NPUPROF_NUMBER == ATTRIBUTE_NUMBER && (int)NPUPROF_TEXT == ATTRIBUTE_TEXT,
               "types are passed through");
