/*
 * What the parts of libnpuprof share. The library is a guest in the served model: it prints
 * nothing, keeps errno as it was, and takes no lock to record an event.
 *
 * Lock order: link.c's, then catalog.c's.
 */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "agent/npuprof.h"
#include "descriptor.h"
#include "proto/arena.h"
#include "proto/control.h"

#undef npuprof_span_begin
#undef npuprof_span_end

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* npuprof_gate is 0, the number of the open window, or this in a child that has yet to connect. */
#define GATE_FORKED UINT32_MAX

/* Copies a caller's structure, which starts with its size, over our defaults. */
#define READ_SIZED(defaults, given)                                                            \
    do {                                                                                       \
        if (given)                                                                             \
            memcpy(defaults, given,                                                            \
                   (given)->size < sizeof(*(defaults)) ? (given)->size : sizeof(*(defaults))); \
    } while (0)

/* arena.c. Once made, the arena stays for the life of the process: a thread may be writing. */

struct shared_memory {
    struct arena *arena;
    struct descriptor file;
    uint32_t ring_size;
    enum tick_source tick_source;
    bool may_spill;
};

extern struct shared_memory shared;

int arena_create(uint32_t ring_size);
void arena_forget(void); /* in a forked child */

/* Also while no window is open. After the first time, it only reads. */
static inline void arena_note_activity(enum activity activity)
{
    struct arena *arena = shared.arena;

    if (arena &&
        UNLIKELY(!(atomic_load_explicit(&arena->activities, memory_order_relaxed) & activity)))
        arena->activities |= activity;
}

/* catalog.c */

void catalog_lock(void);
void catalog_unlock(void);
void catalog_mirror_to(struct arena *arena);
/* False if nothing changed. */
bool catalog_set_fact(const char *key, const char *value);
/* An empty string if there is none. */
void catalog_get_fact(const char *key, char *value, size_t size);

/* pod.c */

void pod_describe(void);

/* link.c */

/* Guards the locks against fork(): call it before taking one. */
void agent_initialize(void);

/* Whether windows have been open without a break since that time. */
bool link_has_listened_since(uint64_t time_ns);

int link_get_address(struct sockaddr_un *address);
/* With no wish, keeps the name that the instance has, or gives it the default. */
void link_name_instance(const char *wish);
