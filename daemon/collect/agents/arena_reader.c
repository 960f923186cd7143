#include "collect/agents/arena_reader.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "collect/agents/catalog.h"

#define SMALLEST_EVENT sizeof(struct record_span)
#define DROPS_BELIEVABLE (UINT64_C(1) << 44) /* a day of nothing else */

struct arena_reader {
    int fd;
    struct arena *arena;
    uint32_t ring_size, spill_block_size;
    uint64_t dropped[AGENT_DROP_SLOTS];
    uint32_t tids[ARENA_RINGS];
    uint64_t taken[ARENA_RINGS]; /* `published`, as of the last drain */
};

void arena_reader_free(struct arena_reader *reader)
{
    if (!reader)
        return;
    if (reader->arena)
        munmap(reader->arena, sizeof(*reader->arena));
    closep(&reader->fd);
    free(reader);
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

int arena_reader_new(struct arena_reader **ret, int fd, uint32_t ring_size, struct error *error)
{
    AUTO_CLOSE int owned = fd;
    AUTO(arena_reader) reader = calloc(1, sizeof(*reader));

    if (!reader)
        return error_no_memory(error);
    reader->fd = TAKE_FD(owned);
    reader->ring_size = ring_size;
    if (ring_size < RING_SIZE_MIN || ring_size > RING_SIZE_MAX || !powerof2(ring_size))
        return error_set(error, -EBADMSG, "bad_agent",
                         "its ring size, %u, is not a power of two from 64 KiB to 64 MiB",
                         ring_size);
    if (!is_safe_to_map(fd, arena_spill_offset(ring_size, 0)))
        return error_set(error, -EBADMSG, "bad_agent", "it sent no sealed memfd of the right size");

    void *memory = mmap(NULL, sizeof(*reader->arena), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return error_set(error, -errno, "bad_agent", "its memory cannot be mapped: %m");
    reader->arena = memory;
    if (is_safe_to_map(fd, arena_size(ring_size))) {
        reader->spill_block_size = spill_block_size(ring_size);
        reader->arena->has_spill_reader = true;
    }

    *ret = TAKE(reader);
    return 0;
}

static bool copy_out(const struct arena_reader *reader, void *buffer, size_t size, size_t offset)
{
    return size == 0 || pread(reader->fd, buffer, size, (off_t)offset) == (ssize_t)size;
}

unsigned arena_reader_activities(struct arena_reader *reader)
{
    return reader->arena->activities & (ACTIVITY_ARRIVALS | ACTIVITY_STEPS | ACTIVITY_FORKED);
}

uint32_t arena_reader_catalog_size(struct arena_reader *reader)
{
    return atomic_load_explicit(&reader->arena->catalog_used, memory_order_acquire);
}

char *arena_reader_copy_catalog(struct arena_reader *reader, uint32_t start, uint32_t end)
{
    AUTO_FREE char *bytes = start < end && end <= ARENA_CATALOG_SIZE ? malloc(end - start) : NULL;

    return bytes && copy_out(reader, bytes, end - start, ARENA_CATALOG_OFFSET + start) &&
                   catalog_visit(bytes, end - start, NULL, NULL)
               ? TAKE(bytes)
               : NULL;
}

uint32_t arena_reader_rings(struct arena_reader *reader)
{
    uint32_t used = atomic_load_explicit(&reader->arena->rings_used, memory_order_acquire);

    return MIN(used, ARENA_RINGS);
}

static void release(struct arena_reader *reader, uint32_t ring, uint64_t published)
{
    reader->taken[ring] = published;
    reader->tids[ring] =
        atomic_load_explicit(&reader->arena->rings[ring].tid, memory_order_relaxed);
    atomic_store_explicit(&reader->arena->rings[ring].tail, (uint32_t)published,
                          memory_order_release);
}

void arena_reader_rewind(struct arena_reader *reader)
{
    int64_t drops[AGENT_DROP_SLOTS];

    for (uint32_t ring = 0, count = arena_reader_rings(reader); ring < count; ring++)
        release(reader, ring,
                atomic_load_explicit(&reader->arena->rings[ring].published, memory_order_acquire));
    arena_reader_take_drops(reader, drops);
}

/* Bytes that lie side by side in the arena. */
struct piece {
    size_t offset;
    uint32_t size;
};

static struct piece piece_at(const struct arena_reader *reader, const struct extent *spills,
                             uint32_t ring, uint32_t position)
{
    uint32_t start = position & (reader->ring_size - 1), size = reader->ring_size - start;

    for (int block = 0; block < SPILL_BLOCKS; block++) {
        struct extent spill = spills[block];
        uint32_t into = position - spill.start;

        if (spill.ring != ring || !spill.size || spill.size > reader->spill_block_size)
            continue;
        if (into < spill.size)
            return (struct piece){ arena_spill_offset(reader->ring_size, block) + into,
                                   spill.size - into };
        size = MIN(size, spill.start - position);
    }
    return (struct piece){ ARENA_RINGS_OFFSET + (size_t)ring * reader->ring_size + start, size };
}

/* No record straddles the end of the ring or of a block, so the pieces join up. */
static bool copy_records(const struct arena_reader *reader, char *out, uint32_t ring, uint32_t tail,
                         uint32_t size)
{
    struct extent spills[SPILL_BLOCKS];

    for (int block = 0; block < SPILL_BLOCKS; block++)
        spills[block] = extent_unpack(reader->arena->spills[block]);
    for (uint32_t done = 0; done < size;) {
        struct piece piece = piece_at(reader, spills, ring, tail + done);
        uint32_t part = MIN(piece.size, size - done);

        if (!copy_out(reader, out + done, part, piece.offset))
            return false;
        done += part;
    }
    return true;
}

static struct segment *copy_segment(const struct arena_reader *reader, uint32_t ring, uint32_t tail,
                                    uint32_t size)
{
    AUTO_FREE struct segment *segment = malloc(sizeof(*segment) + size);

    if (!segment || !copy_records(reader, segment->bytes, ring, tail, size))
        return NULL;
    segment->ring = ring;
    segment->tid = reader->tids[ring];
    segment->size = size;
    return TAKE(segment);
}

uint32_t arena_reader_waiting(struct arena_reader *reader, uint32_t ring)
{
    uint64_t published =
        atomic_load_explicit(&reader->arena->rings[ring].published, memory_order_relaxed);

    return (uint32_t)published - (uint32_t)reader->taken[ring];
}

int arena_reader_drain(struct arena_reader *reader, uint32_t ring, struct segment **ret,
                       int64_t *ret_events)
{
    uint64_t published =
        atomic_load_explicit(&reader->arena->rings[ring].published, memory_order_acquire);
    uint32_t tail = (uint32_t)reader->taken[ring], size = (uint32_t)published - tail;
    uint32_t events = (uint32_t)(published >> 32) - (uint32_t)(reader->taken[ring] >> 32);

    if (published == reader->taken[ring])
        return 0;
    if (size > reader->ring_size + SPILL_BLOCKS * reader->spill_block_size || size % RECORD_ALIGN ||
        events > size / SMALLEST_EVENT)
        return -EBADMSG;
    if (ret) {
        *ret = copy_segment(reader, ring, tail, size);
        if (!*ret)
            return 0; /* it stays in the ring */
        (*ret)->events = events;
    }
    *ret_events = events;
    release(reader, ring, published);
    return 1;
}

bool arena_reader_take_drops(struct arena_reader *reader, int64_t drops[static AGENT_DROP_SLOTS])
{
    uint32_t rings = arena_reader_rings(reader);
    bool is_believable = true;

    for (int cause = 0; cause < AGENT_DROP_SLOTS; cause++) {
        uint64_t total = atomic_load_explicit(&reader->arena->dropped[cause], memory_order_relaxed);

        for (uint32_t ring = 0; ring < rings; ring++)
            total += atomic_load_explicit(&reader->arena->rings[ring].dropped[cause],
                                          memory_order_relaxed);
        is_believable &= total - reader->dropped[cause] < DROPS_BELIEVABLE;
        drops[cause] = (int64_t)(total - reader->dropped[cause]);
        reader->dropped[cause] = total;
    }
    return is_believable;
}

size_t arena_reader_unended_spans(struct arena_reader *reader, uint32_t index, uint32_t window,
                                  struct unended_span spans[static RING_DEPTH])
{
    struct ring *ring = &reader->arena->rings[index];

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
