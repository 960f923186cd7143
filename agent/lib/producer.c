/* The slow paths of a producer: claiming a ring, joining a window, wrapping, spilling. */
#include "producer.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proxy.h"
#include "spill.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* A thread that spills looks this often whether its ring has room again. */
#define SPILL_STRIDE (16u << 10)

pthread_key_t producer_key;
static struct producer producers[ARENA_RINGS];

static void stop_spilling(struct producer *producer)
{
    if (producer->spill_block >= 0)
        spill_close(producer->spill_block, producer->head);
    producer->spill_block = -1;
}

/* A ring outlives its thread: the next one carries on from the same head. */
static void release(void *value)
{
    struct producer *producer = value;

    atomic_store_explicit(&producer->ring->depth, 0, memory_order_relaxed);
    atomic_store_explicit(&producer->is_taken, false, memory_order_release);
}

int producers_initialize(void)
{
    return -pthread_key_create(&producer_key, release);
}

void producers_forget(void)
{
    pthread_setspecific(producer_key, NULL);
    memset(producers, 0, sizeof(producers));
}

/* So that no later event has to wait for a page. */
static bool populate(char *data, uint32_t size)
{
    if (madvise(data, size, MADV_POPULATE_WRITE) == 0)
        return true;
    if (errno != EINVAL)
        return false;
    memset(data, 0, size); /* before Linux 5.14 */
    return true;
}

static bool attach_ring(struct producer *producer, uint32_t index)
{
    char *data = arena_ring_data(shared.arena, shared.ring_size, index);
    uint32_t used = 0;

    if (!populate(data, shared.ring_size))
        return false;
    producer->ring = &shared.arena->rings[index];
    producer->spill_block = -1;
    producer->mask = shared.ring_size - 1;
    producer->uses_counter = shared.tick_source == TICKS_COUNTER;
    while (used <= index &&
           !atomic_compare_exchange_weak(&shared.arena->rings_used, &used, index + 1))
        continue;
    return true;
}

static bool try_take(struct producer *producer)
{
    return !atomic_load_explicit(&producer->is_taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&producer->is_taken, true, memory_order_acquire);
}

static struct producer *claim(void)
{
    for (uint32_t index = 0; index < ARENA_RINGS; index++) {
        struct producer *producer = &producers[index];

        if (!try_take(producer))
            continue;
        if ((!producer->ring && !attach_ring(producer, index)) ||
            pthread_setspecific(producer_key, producer) != 0) {
            atomic_store_explicit(&producer->is_taken, false, memory_order_release);
            return NULL;
        }
        producer->introduction.header =
            record_header(RECORD_THREAD, sizeof(struct record_thread), syscall(SYS_gettid));
        prctl(PR_GET_NAME, producer->introduction.name);
        return producer;
    }
    return NULL;
}

struct producer *producer_join_window(bool is_event)
{
    npuprof_gate_resolve();

    uint32_t window = __atomic_load_n(&npuprof_gate, __ATOMIC_ACQUIRE);
    if (!window || window == GATE_FORKED)
        return NULL;

    int saved_errno = errno;
    struct producer *producer = pthread_getspecific(producer_key) ?: claim();
    errno = saved_errno;
    if (!producer) {
        atomic_fetch_add_explicit(&shared.arena->dropped[AGENT_DROP_NO_RING], is_event,
                                  memory_order_relaxed);
        return NULL;
    }

    if (producer->window != window) /* this one's daemon may read no spills */
        stop_spilling(producer);
    producer->window = window;
    producer->depth = 0;
    producer->is_introduced = false;
    producer->limit = producer->head; /* the next reservation takes the slow path */
    atomic_store_explicit(&producer->ring->depth, 0, memory_order_relaxed);
    atomic_store_explicit(&producer->ring->tid, producer->introduction.header.argument,
                          memory_order_relaxed);
    atomic_store_explicit(&producer->ring->window, window, memory_order_release);
    return producer;
}

/* Finds `size` contiguous bytes at the head, padding the ring's end if they would wrap. */
static void *find_ring_room(struct producer *producer, uint32_t size)
{
    uint32_t ring_size = producer->mask + 1;
    uint32_t used =
        producer->head - atomic_load_explicit(&producer->ring->tail, memory_order_acquire);
    uint32_t to_end = ring_size - (producer->head & producer->mask);
    uint32_t padding = size > to_end ? to_end : 0;

    if (used > ring_size || padding + size > ring_size - used)
        return NULL;
    stop_spilling(producer);
    spill_forget_read_blocks();
    producer->data = arena_ring_data(shared.arena, ring_size, producer - producers);
    if (padding) {
        *(struct record *)(producer->data + ring_size - padding) =
            record_header(RECORD_PADDING, padding, 0);
        producer->head += padding;
        to_end = ring_size;
    }
    producer->origin = producer->head & ~producer->mask;

    /* The cap keeps an oversized record off the fast path. */
    uint32_t room = MIN(to_end, ring_size - used - padding);
    producer->limit = producer->head + MIN(room, MIN(ring_size / 2, RECORD_SIZE_MAX));
    return producer_at_head(producer);
}

static void *find_spill_room(struct producer *producer, uint32_t size)
{
    uint32_t block_size = spill_block_size(shared.ring_size);

    if (size > block_size)
        return NULL;
    if (producer->spill_block < 0 || producer->head - producer->origin > block_size - size) {
        stop_spilling(producer);
        producer->limit = producer->origin = producer->head;
        producer->spill_block = spill_take(producer - producers, producer->head);
        if (producer->spill_block < 0)
            return NULL;
        producer->data =
            (char *)shared.arena + arena_spill_offset(shared.ring_size, producer->spill_block);
    }

    uint32_t room = producer->origin + block_size - producer->head;
    producer->limit = producer->head + MIN(room, MAX(size, SPILL_STRIDE));
    return producer_at_head(producer);
}

static void *find_any_room(struct producer *producer, uint32_t size)
{
    return find_ring_room(producer, size) ?: find_spill_room(producer, size);
}

/* Goes out with the thread's next event. */
static bool introduce(struct producer *producer)
{
    struct record_thread *record = find_any_room(producer, sizeof(*record));

    if (!record)
        return false;
    *record = producer->introduction;
    producer->head += sizeof(*record);
    producer->is_introduced = true;
    return true;
}

void *producer_reserve_slowly(struct producer *producer, uint64_t size)
{
    if (size > MIN(producer->mask / 2, RECORD_SIZE_MAX)) {
        producer_drop(producer, AGENT_DROP_TOO_LARGE);
        return NULL;
    }

    void *room =
        producer->is_introduced || introduce(producer) ? find_any_room(producer, size) : NULL;
    if (!room)
        producer_drop(producer, AGENT_DROP_RING_FULL);
    return room;
}

void proxy_record_aside(const struct record *record)
{
    struct producer *producer = producer_get(false);
    uint32_t size = record_size(record);
    void *room = producer ? find_ring_room(producer, size) : NULL;

    if (!room)
        return;
    memcpy(room, record, size);
    producer->head += size;
    if (!producer->is_introduced) /* its first event must still take the slow path */
        producer->limit = producer->head;
    atomic_store_explicit(&producer->ring->published,
                          ring_published(producer->events, producer->head), memory_order_release);
}
