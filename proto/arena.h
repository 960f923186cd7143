/*
 * The arena: the one sealed memfd that a process shares with the daemon.
 *
 *     struct arena | catalog | ring 0 | ring 1 | ... | spill block 0 | spill block 1 | ...
 *
 * It is sparse, so a ring costs memory only once a thread has claimed it. As the daemon holds the
 * whole arena from the handshake on, a new thread or name needs no message, and whatever a killed
 * process published can still be read.
 *
 * A thread whose ring is full goes on in a spill block. The ring's positions count on, and the
 * block's extent says which of them it holds. A block has memory only from then until it is read.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define ARENA_RINGS 256u
#define ARENA_CATALOG_OFFSET (1u << 20)
#define ARENA_CATALOG_SIZE (1u << 20)
#define ARENA_RINGS_OFFSET (ARENA_CATALOG_OFFSET + ARENA_CATALOG_SIZE)
#define RING_SIZE_MIN (64u << 10)
#define RING_SIZE_MAX (64u << 20)
#define RING_DEPTH 64u /* of nested spans */
#define SPILL_BLOCKS 32
#define SPILL_BLOCK_SIZE_MAX (1u << 20)

/* Kunpeng's L3 line: what two sides write must lie this far apart. */
#define OWN_CACHE_LINE __attribute__((aligned(128)))

/* Why an agent could not record an event. Append only. */
enum agent_drop {
    AGENT_DROP_RING_FULL,
    AGENT_DROP_NO_RING,
    AGENT_DROP_TOO_LARGE,
    AGENT_DROP_TOO_DEEP,
    AGENT_DROP_INVALID,
    AGENT_DROP_COUNT,
    AGENT_DROP_SLOTS = 8,
};

struct open_span {
    _Atomic uint64_t start_ticks;
    _Atomic uint32_t name;
};

/* One producer, one consumer. Positions count bytes and wrap at 2^32. */
struct ring {
    /*
     * Events published, above the head position. One release store moves both, so the daemon's
     * count of what it should have found is exact even while the thread is writing.
     */
    OWN_CACHE_LINE _Atomic uint64_t published;
    _Atomic uint64_t dropped[AGENT_DROP_SLOTS];

    /* Spans begun and not ended, so that a stalled or killed thread shows where it was. */
    OWN_CACHE_LINE _Atomic uint32_t window; /* in which they were begun */
    _Atomic uint32_t tid, depth;
    struct open_span open[RING_DEPTH];

    OWN_CACHE_LINE _Atomic uint32_t tail; /* the daemon's */
};

/* What a process has reported since it began, in a window or not. It shows its part in an engine.
 */
enum activity {
    ACTIVITY_ARRIVALS = 1,
    ACTIVITY_STEPS = 2,  /* a scheduling, a batch or tokens */
    ACTIVITY_FORKED = 4, /* it was forked, and connected by recording, as part of its parent */
};

struct arena {
    _Atomic uint32_t rings_used;                /* rings from this index on were never claimed */
    _Atomic uint32_t catalog_used;              /* bytes; whole entries only */
    _Atomic uint64_t dropped[AGENT_DROP_SLOTS]; /* by threads that have no ring */
    _Atomic uint32_t activities;                /* enum activity bits */
    struct ring rings[ARENA_RINGS];
    _Atomic uint64_t spills[SPILL_BLOCKS]; /* a packed extent each */
    _Atomic uint32_t has_spill_reader; /* cleared before a HELLO, and set by a daemon that is one */
};

/* The positions of a ring that lie in a spill block. None if the size is 0. */
struct extent {
    uint32_t ring, start, size;
};

static inline uint64_t extent_pack(struct extent extent)
{
    return (uint64_t)extent.start << 32 | extent.size << 8 | extent.ring;
}

static inline struct extent extent_unpack(uint64_t packed)
{
    return (struct extent){ packed & 0xff, packed >> 32, (uint32_t)packed >> 8 };
}

_Static_assert(ARENA_RINGS == 1 << 8, "an extent has a byte for its ring");

_Static_assert(sizeof(struct arena) <= ARENA_CATALOG_OFFSET, "the header overlaps the catalog");

/*
 * The catalog is an append-only list of the process's names and facts. Names are numbered from 1
 * in their order. A later fact replaces an earlier one with the same key.
 */
#define CATALOG_NAMES_MAX 16384u
#define CATALOG_KEY_MAX 255u
#define CATALOG_VALUE_MAX 4096u

enum catalog_kind {
    CATALOG_NAME = 1,
    CATALOG_FACT,
    CATALOG_FRAME_NAME, /* a function or a file in a stack; these are numbered apart */
};

struct catalog_entry {
    uint8_t kind, key_size;
    uint16_t value_size; /* the key and the value follow, unterminated and unpadded */
};

/* With all blocks, a thread has no more bytes waiting than the largest ring holds. */
static inline uint32_t spill_block_size(uint32_t ring_size)
{
    if (ring_size == RING_SIZE_MAX)
        return 0;
    return ring_size / 4 < SPILL_BLOCK_SIZE_MAX ? ring_size / 4 : SPILL_BLOCK_SIZE_MAX;
}

/* The first release's arena ends where block 0 would begin. */
static inline size_t arena_spill_offset(uint32_t ring_size, int block)
{
    return ARENA_RINGS_OFFSET + (size_t)ARENA_RINGS * ring_size +
           (size_t)block * spill_block_size(ring_size);
}

static inline size_t arena_size(uint32_t ring_size)
{
    return arena_spill_offset(ring_size, SPILL_BLOCKS);
}

static inline char *arena_catalog(struct arena *arena)
{
    return (char *)arena + ARENA_CATALOG_OFFSET;
}

static inline char *arena_ring_data(struct arena *arena, uint32_t ring_size, uint32_t index)
{
    return (char *)arena + ARENA_RINGS_OFFSET + (size_t)index * ring_size;
}

static inline uint64_t ring_published(uint32_t events, uint32_t head)
{
    return (uint64_t)events << 32 | head;
}
