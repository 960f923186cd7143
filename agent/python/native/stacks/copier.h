/*
 * Reads this process's memory at addresses that may be stale or rubbish.
 *
 * The kernel does the copying, into a private memfd that is mapped here, so a bad address is an
 * error and no signal. process_vm_readv() would do too, but seccomp filters refuse it or kill for
 * it, and it takes the lock of the address space, which the model's page faults wait for.
 */
#pragma once

#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#include "agent/lib/descriptor.h"

#define COPIER_SIZE (256u << 10)
#define COPIER_PIECES_MAX 1024u /* IOV_MAX */

struct copier {
    struct descriptor file;
    const char *bytes;
    size_t used, copied; /* of `bytes`: promised, and filled in */
    size_t waiting;
    struct iovec pieces[COPIER_PIECES_MAX];
};

/* False, with errno set, if it fails. Close it even then. */
bool copier_open(struct copier *copier);
void copier_close(struct copier *copier);

/* Ends the life of all copies so far. */
void copier_rewind(struct copier *copier);

/* Where the copy will be after the next copier_run(). NULL if there is no room. */
const char *copier_add(struct copier *copier, uintptr_t address, size_t size);

/* Copies what was added, in that order and in one system call. False if any of it is unreadable. */
bool copier_run(struct copier *copier);

/* Both at once. NULL if either fails. */
const char *copier_read(struct copier *copier, uintptr_t address, size_t size);

static inline uint64_t word_at(const char *copy, size_t offset)
{
    uint64_t word;

    memcpy(&word, copy + offset, sizeof(word));
    return word;
}

static inline int32_t int_at(const char *copy, size_t offset)
{
    int32_t number;

    memcpy(&number, copy + offset, sizeof(number));
    return number;
}
