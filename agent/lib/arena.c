/* Makes the arena, and picks the clock that its spans use. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "agent.h"
#include "proto/clock.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define DEFAULT_RING_SIZE (4u << 20)
#define TRAPPED_READ_NS 150

struct shared_memory shared;

static bool file_says(const char *path, const char *line)
{
    char first[32];
    FILE *file = fopen(path, "re");

    if (!file)
        return false;

    bool was_read = fgets(first, sizeof(first), file);
    fclose(file);
    return was_read && strcmp(first, line) == 0;
}

static bool kernel_trusts_counter(void)
{
    const char *source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

    return file_says(source, "tsc\n") || file_says(source, "arch_sys_counter\n");
}

/* Under strict accounting, the first touch of a shared page can be refused with a SIGBUS. */
static bool kernel_overcommits(void)
{
    return !file_says("/proc/sys/vm/overcommit_memory", "2\n");
}

/* On older HiSilicon parts the kernel traps each read, and still names the counter its source. */
static bool counter_is_cheap(void)
{
    enum {
        TRIES = 4,
        READS = 16
    };

    for (int try = 0; try < TRIES; try++) {
        int64_t start = monotonic_ns();

        for (int i = 0; i < READS; i++)
            counter_ticks();
        if (monotonic_ns() - start < READS * TRAPPED_READ_NS)
            return true;
    }
    return false;
}

static enum tick_source choose_tick_source(void)
{
    const char *wish = getenv("NPUPROF_CLOCK");

    if (wish && strcmp(wish, "monotonic") == 0)
        return TICKS_MONOTONIC;
    return kernel_trusts_counter() && counter_is_cheap() ? TICKS_COUNTER : TICKS_MONOTONIC;
}

static uint32_t choose_ring_size(uint32_t wish)
{
    const char *kib = getenv("NPUPROF_RING_KIB");
    uint64_t bytes = kib && atol(kib) > 0 ? (uint64_t)atol(kib) << 10 : wish ?: DEFAULT_RING_SIZE;
    uint32_t size = RING_SIZE_MIN;

    while (size < bytes && size < RING_SIZE_MAX)
        size *= 2;
    return size;
}

/* A memfd counts as a file, and going past the limit on those raises SIGXFSZ. 0 if none fits. */
static uint32_t fit_file_size_limit(uint32_t ring_size)
{
    struct rlimit limit = { RLIM_INFINITY };

    getrlimit(RLIMIT_FSIZE, &limit);
    while (ring_size >= RING_SIZE_MIN && arena_size(ring_size) > limit.rlim_cur)
        ring_size /= 2;
    return ring_size >= RING_SIZE_MIN ? ring_size : 0;
}

/* In two steps, or a program that has called mlockall() would fill in every hole. */
static void *map_sparsely(int fd, size_t size)
{
    void *memory = mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd, 0);

    if (memory == MAP_FAILED)
        return NULL;
    munlock(memory, size);
    madvise(memory, size, MADV_DONTDUMP); /* and so would a core dump */
    if (mprotect(memory, size, PROT_READ | PROT_WRITE) == 0)
        return memory;
    munmap(memory, size);
    return NULL;
}

int arena_create(uint32_t wished_ring_size)
{
    if (shared.arena)
        return 0;

    uint32_t ring_size = fit_file_size_limit(choose_ring_size(wished_ring_size));
    size_t size = arena_size(ring_size);
    struct descriptor file;
    void *memory = NULL;

    if (!ring_size)
        return -EFBIG;
    if (!descriptor_adopt(&file, memfd_create("npuprof", MFD_CLOEXEC | MFD_ALLOW_SEALING)))
        return -errno;
    if (ftruncate(file.fd, (off_t)size) == 0 && fcntl(file.fd, F_ADD_SEALS, SEALS) == 0)
        memory = map_sparsely(file.fd, size);
    if (!memory) {
        int r = -errno;

        descriptor_close(&file);
        return r;
    }

    shared = (struct shared_memory){ memory, file, ring_size, choose_tick_source(),
                                     kernel_overcommits() };
    catalog_mirror_to(memory);
    return 0;
}

void arena_forget(void)
{
    if (!shared.arena)
        return;
    catalog_mirror_to(NULL);
    munmap(shared.arena, arena_size(shared.ring_size));
    descriptor_close(&shared.file);
    shared = (struct shared_memory){ 0 };
}
