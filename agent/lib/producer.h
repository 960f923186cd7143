/*
 * A thread's end of its ring. An event is: get the producer, reserve, fill in, publish.
 *
 * The producer is found through a pthread key. A thread-local variable would be no faster in a
 * library that is loaded late, and one of the faster kind can make that loading fail.
 */
#pragma once

#include <pthread.h>

#include "agent.h"
#include "proto/clock.h"
#include "proto/records.h"

struct producer {
    OWN_CACHE_LINE struct ring *ring;
    char *data; /* the ring's bytes or a spill block's, which begin at the position `origin` */
    uint32_t origin, mask;
    uint32_t head, limit; /* up to `limit`, the ring is known to be free and not to wrap */
    uint32_t events;
    uint32_t window, depth;
    int spill_block; /* or -1 */
    bool uses_counter;
    bool is_introduced; /* whether this window has seen the thread's RECORD_THREAD */
    _Atomic bool is_taken;
    struct record_thread introduction;
};

extern pthread_key_t producer_key;

int producers_initialize(void);
void producers_forget(void); /* in a forked child */

struct producer *producer_join_window(bool is_event);
void *producer_reserve_slowly(struct producer *producer, uint64_t size);

/* NULL while no window is open. Also with no ring to spare, and then an event counts as dropped. */
static inline struct producer *producer_get(bool is_event)
{
    uint32_t window = __atomic_load_n(&npuprof_gate, __ATOMIC_ACQUIRE);

    if (!window)
        return NULL;

    struct producer *producer = pthread_getspecific(producer_key);
    return LIKELY(producer && producer->window == window) ? producer
                                                          : producer_join_window(is_event);
}

static inline uint64_t producer_ticks(const struct producer *producer)
{
    return LIKELY(producer->uses_counter) ? counter_ticks() : (uint64_t)monotonic_ns();
}

static inline void producer_drop(struct producer *producer, enum agent_drop cause)
{
    _Atomic uint64_t *count = &producer->ring->dropped[cause];

    /* No other thread writes it, so this needs no locked instruction. */
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static inline void *producer_at_head(const struct producer *producer)
{
    return producer->data + (producer->head - producer->origin);
}

/* `size` is a multiple of RECORD_ALIGN. NULL means that the event was counted as dropped. */
static inline void *producer_reserve(struct producer *producer, uint64_t size)
{
    if (UNLIKELY(size > producer->limit - producer->head))
        return producer_reserve_slowly(producer, size);
    return producer_at_head(producer);
}

/* The head moves last, so a process that is killed leaves only whole events. */
static inline void producer_publish(struct producer *producer, uint32_t size)
{
    producer->head += size;
    atomic_store_explicit(&producer->ring->published,
                          ring_published(++producer->events, producer->head), memory_order_release);
}
