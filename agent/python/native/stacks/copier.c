#include "copier.h"

#include <sys/mman.h>
#include <sys/syscall.h>

bool copier_open(struct copier *copier)
{
    if (!descriptor_adopt(&copier->file, memfd_create("npuprof-stacks", MFD_CLOEXEC)) ||
        ftruncate(copier->file.fd, COPIER_SIZE) < 0)
        return false;

    void *bytes = mmap(NULL, COPIER_SIZE, PROT_READ, MAP_SHARED, copier->file.fd, 0);
    copier->bytes = bytes == MAP_FAILED ? NULL : bytes;
    return copier->bytes;
}

void copier_close(struct copier *copier)
{
    if (copier->bytes)
        munmap((void *)copier->bytes, COPIER_SIZE);
    descriptor_close(&copier->file);
}

void copier_rewind(struct copier *copier)
{
    copier->used = copier->copied = copier->waiting = 0;
}

const char *copier_add(struct copier *copier, uintptr_t address, size_t size)
{
    if (size > COPIER_SIZE - copier->used || copier->waiting == COPIER_PIECES_MAX)
        return NULL;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it
    copier->pieces[copier->waiting++] = (struct iovec){ (void *)address, size };
    copier->used += size;
    return copier->bytes + copier->used - size;
}

bool copier_run(struct copier *copier)
{
    long wanted = (long)(copier->used - copier->copied);
    /* Not libc's wrapper: a sanitizer would object to the freed memory that this may read. */
    long written = wanted ? syscall(SYS_pwritev, copier->file.fd, copier->pieces, copier->waiting,
                                    copier->copied, 0L)
                          : 0;

    copier->copied = copier->used;
    copier->waiting = 0;
    return written == wanted;
}

const char *copier_read(struct copier *copier, uintptr_t address, size_t size)
{
    const char *copy = copier_add(copier, address, size);

    return copier_run(copier) ? copy : NULL;
}
