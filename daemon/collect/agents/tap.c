#include "collect/agents/tap.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "collect/agents/catalog.h"

#define SMALLEST_EVENT sizeof(struct record_span)
#define DROPS_BELIEVABLE (UINT64_C(1) << 44) /* a day of nothing else */

struct tap {
    int fd;
    struct arena *arena;
    uint32_t ring_size;
    uint64_t dropped[AGENT_DROP_SLOTS];
    uint32_t tids[ARENA_RINGS];
    uint64_t taken[ARENA_RINGS]; /* `published`, as of the last drain */
};

void tap_free(struct tap *tap)
{
    if (!tap)
        return;
    if (tap->arena)
        munmap(tap->arena, sizeof(*tap->arena));
    closep(&tap->fd);
    free(tap);
}

/* Unsealed memory could shrink under us, and huge pages could run out: either is a SIGBUS. */
static bool is_safe_to_map(int fd, size_t size)
{
    struct statfs filesystem;
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);

    return seals >= 0 && seals & F_SEAL_SHRINK && fstatfs(fd, &filesystem) == 0 &&
           filesystem.f_type == TMPFS_MAGIC && fstat(fd, &status) == 0 &&
           (size_t)status.st_size >= size;
}

int tap_new(struct tap **ret, int fd, uint32_t ring_size, struct error *error)
{
    AUTO_CLOSE int owned = fd;
    AUTO(tap) tap = calloc(1, sizeof(*tap));

    if (!tap)
        return error_no_memory(error);
    tap->fd = TAKE_FD(owned);
    tap->ring_size = ring_size;
    if (ring_size < RING_SIZE_MIN || ring_size > RING_SIZE_MAX || !powerof2(ring_size))
        return error_set(error, -EBADMSG, "bad_agent",
                         "its ring size, %u, is not a power of two from 64 KiB to 64 MiB",
                         ring_size);
    if (!is_safe_to_map(fd, arena_size(ring_size)))
        return error_set(error, -EBADMSG, "bad_agent", "it sent no sealed memfd of the right size");

    void *memory = mmap(NULL, sizeof(*tap->arena), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return error_set(error, -errno, "bad_agent", "its memory cannot be mapped: %m");
    tap->arena = memory;

    *ret = TAKE(tap);
    return 0;
}

static bool copy_out(const struct tap *tap, void *buffer, size_t size, size_t offset)
{
    return size == 0 || pread(tap->fd, buffer, size, (off_t)offset) == (ssize_t)size;
}

unsigned tap_activities(struct tap *tap)
{
    return tap->arena->activities & (ACTIVITY_ARRIVALS | ACTIVITY_STEPS | ACTIVITY_FORKED);
}

uint32_t tap_catalog_size(struct tap *tap)
{
    return atomic_load_explicit(&tap->arena->catalog_used, memory_order_acquire);
}

char *tap_copy_catalog(struct tap *tap, uint32_t start, uint32_t end)
{
    AUTO_FREE char *bytes = start < end && end <= ARENA_CATALOG_SIZE ? malloc(end - start) : NULL;

    return bytes && copy_out(tap, bytes, end - start, ARENA_CATALOG_OFFSET + start) &&
                   catalog_visit(bytes, end - start, NULL, NULL)
               ? TAKE(bytes)
               : NULL;
}

uint32_t tap_rings(struct tap *tap)
{
    uint32_t used = atomic_load_explicit(&tap->arena->rings_used, memory_order_acquire);

    return MIN(used, ARENA_RINGS);
}

static void release(struct tap *tap, uint32_t ring, uint64_t published)
{
    tap->taken[ring] = published;
    tap->tids[ring] = atomic_load_explicit(&tap->arena->rings[ring].tid, memory_order_relaxed);
    atomic_store_explicit(&tap->arena->rings[ring].tail, (uint32_t)published, memory_order_release);
}

void tap_rewind(struct tap *tap)
{
    int64_t drops[AGENT_DROP_SLOTS];

    for (uint32_t ring = 0, count = tap_rings(tap); ring < count; ring++)
        release(tap, ring,
                atomic_load_explicit(&tap->arena->rings[ring].published, memory_order_acquire));
    tap_take_drops(tap, drops);
}

/* No record straddles the ring's end, so the two pieces join up. */
static struct segment *copy_segment(const struct tap *tap, uint32_t ring, uint32_t tail,
                                    uint32_t size)
{
    size_t base = ARENA_RINGS_OFFSET + (size_t)ring * tap->ring_size;
    uint32_t start = tail & (tap->ring_size - 1), first = MIN(size, tap->ring_size - start);
    AUTO_FREE struct segment *segment = malloc(sizeof(*segment) + size);

    if (!segment || !copy_out(tap, segment->bytes, first, base + start) ||
        !copy_out(tap, segment->bytes + first, size - first, base))
        return NULL;
    segment->ring = ring;
    segment->tid = tap->tids[ring];
    segment->size = size;
    return TAKE(segment);
}

uint32_t tap_waiting(struct tap *tap, uint32_t ring)
{
    uint64_t published =
        atomic_load_explicit(&tap->arena->rings[ring].published, memory_order_relaxed);

    return (uint32_t)published - (uint32_t)tap->taken[ring];
}

int tap_drain(struct tap *tap, uint32_t ring, struct segment **ret, int64_t *ret_events)
{
    uint64_t published =
        atomic_load_explicit(&tap->arena->rings[ring].published, memory_order_acquire);
    uint32_t tail = (uint32_t)tap->taken[ring], size = (uint32_t)published - tail;
    uint32_t events = (uint32_t)(published >> 32) - (uint32_t)(tap->taken[ring] >> 32);

    if (published == tap->taken[ring])
        return 0;
    if (size > tap->ring_size || size % RECORD_ALIGN || events > size / SMALLEST_EVENT)
        return -EBADMSG;
    if (ret) {
        *ret = copy_segment(tap, ring, tail, size);
        if (!*ret)
            return 0; /* it stays in the ring */
        (*ret)->events = events;
    }
    *ret_events = events;
    release(tap, ring, published);
    return 1;
}

bool tap_take_drops(struct tap *tap, int64_t drops[static AGENT_DROP_SLOTS])
{
    uint32_t rings = tap_rings(tap);
    bool is_believable = true;

    for (int cause = 0; cause < AGENT_DROP_SLOTS; cause++) {
        uint64_t total = atomic_load_explicit(&tap->arena->dropped[cause], memory_order_relaxed);

        for (uint32_t ring = 0; ring < rings; ring++)
            total +=
                atomic_load_explicit(&tap->arena->rings[ring].dropped[cause], memory_order_relaxed);
        is_believable &= total - tap->dropped[cause] < DROPS_BELIEVABLE;
        drops[cause] = (int64_t)(total - tap->dropped[cause]);
        tap->dropped[cause] = total;
    }
    return is_believable;
}

size_t tap_unended_spans(struct tap *tap, uint32_t index, uint32_t window,
                         struct unended_span spans[static RING_DEPTH])
{
    struct ring *ring = &tap->arena->rings[index];

    if (atomic_load_explicit(&ring->window, memory_order_acquire) != window)
        return 0;

    uint32_t depth = atomic_load_explicit(&ring->depth, memory_order_acquire);
    if (depth > RING_DEPTH)
        return 0;
    for (uint32_t i = 0; i < depth; i++)
        spans[i] = (struct unended_span){ index, ring->tid, ring->open[i].name,
                                          ring->open[i].start_ticks };
    return depth;
}
