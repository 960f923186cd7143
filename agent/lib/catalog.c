/* Names and facts. They are kept here, for they outlive any arena, and mirrored for the daemon. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "agent.h"
#include "proto/hash.h"
#include "proto/redact.h"
#include "proxy.h"

#define SLOTS (4 * CATALOG_NAMES_MAX)
#define ROOM_FOR_FACTS (128u << 10)       /* that names may not take */
#define FRAME_NAMES_SIZE_MAX (640u << 10) /* which leaves room for those of spans */

_Static_assert(CATALOG_NAMES_MAX == 16384 && ARENA_CATALOG_SIZE - ROOM_FOR_FACTS == 896 << 10,
               "npuprof_intern() states these");

static struct {
    pthread_mutex_t lock;
    struct arena *mirror;
    uint32_t used, names, frame_names, frame_names_size;
    struct slot {
        uint32_t name, offset;
    } slots[SLOTS];
    char entries[ARENA_CATALOG_SIZE];
} catalog; /* all zeroes, the mutex too, so that it takes no memory until it is used */

void catalog_lock(void)
{
    pthread_mutex_lock(&catalog.lock);
}

void catalog_unlock(void)
{
    pthread_mutex_unlock(&catalog.lock);
}

static void mirror_from(uint32_t offset)
{
    if (!catalog.mirror)
        return;
    memcpy(arena_catalog(catalog.mirror) + offset, catalog.entries + offset, catalog.used - offset);
    atomic_store_explicit(&catalog.mirror->catalog_used, catalog.used, memory_order_release);
}

void catalog_mirror_to(struct arena *arena)
{
    catalog_lock();
    catalog.mirror = arena;
    mirror_from(0);
    catalog_unlock();
}

static struct catalog_entry entry_at(uint32_t offset)
{
    struct catalog_entry entry;

    memcpy(&entry, catalog.entries + offset, sizeof(entry));
    return entry;
}

static const char *key_at(uint32_t offset)
{
    return catalog.entries + offset + sizeof(struct catalog_entry);
}

static bool has_key(uint32_t offset, const char *key, size_t key_size)
{
    return entry_at(offset).key_size == key_size && memcmp(key_at(offset), key, key_size) == 0;
}

static bool append(struct catalog_entry entry, const char *key, const char *value, uint32_t limit)
{
    uint32_t offset = catalog.used, size = sizeof(entry) + entry.key_size + entry.value_size;

    if (offset + size > limit)
        return false;

    char *out = mempcpy(catalog.entries + offset, &entry, sizeof(entry));
    memcpy(mempcpy(out, key, entry.key_size), value, entry.value_size);
    catalog.used += size;
    mirror_from(offset);
    return true;
}

static uint32_t find_or_add_name(enum catalog_kind kind, const char *name, size_t size)
{
    bool is_frame = kind == CATALOG_FRAME_NAME;
    uint32_t *count = is_frame ? &catalog.frame_names : &catalog.names;
    size_t index = hash_bytes(0, name, size) % SLOTS;

    for (; catalog.slots[index].name; index = (index + 1) % SLOTS)
        if (entry_at(catalog.slots[index].offset).kind == kind &&
            has_key(catalog.slots[index].offset, name, size))
            return catalog.slots[index].name;

    uint32_t offset = catalog.used;
    if (*count == CATALOG_NAMES_MAX ||
        (is_frame && catalog.frame_names_size > FRAME_NAMES_SIZE_MAX) ||
        !append((struct catalog_entry){ kind, size, 0 }, name, "",
                ARENA_CATALOG_SIZE - ROOM_FOR_FACTS))
        return 0;
    catalog.slots[index] = (struct slot){ ++*count, offset };
    catalog.frame_names_size += is_frame ? catalog.used - offset : 0;
    return *count;
}

static uint32_t intern(enum catalog_kind kind, const char *name)
{
    catalog_lock();
    uint32_t number = find_or_add_name(kind, name, strnlen(name, CATALOG_KEY_MAX));
    catalog_unlock();
    return number;
}

uint32_t proxy_intern_frame_name(const char *name)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    uint32_t number = intern(CATALOG_FRAME_NAME, name);

    if (!number && !atomic_flag_test_and_set(&has_warned))
        npuprof_describe("warning.frame_names",
                         "a process's stacks may have 16384 names of functions and files, of "
                         "640 KiB in all; later ones are stored as (unnamed)");
    return number;
}

uint32_t npuprof_intern(const char *name)
{
    if (!name)
        return 0;

    agent_initialize();

    uint32_t number = intern(CATALOG_NAME, name);
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (!number && !atomic_flag_test_and_set(&has_warned))
        npuprof_describe("warning.names", "a process may have 16384 names, of 896 KiB in all; "
                                          "events under later ones are stored as (unnamed)");
    return number;
}

/* The latest value of a fact, unterminated. */
static const char *find_fact(const char *key, size_t key_size, size_t *ret_size)
{
    const char *value = "";

    *ret_size = 0;
    for (uint32_t offset = 0; offset < catalog.used;) {
        struct catalog_entry entry = entry_at(offset);

        if (entry.kind == CATALOG_FACT && has_key(offset, key, key_size)) {
            value = key_at(offset) + key_size;
            *ret_size = entry.value_size;
        }
        offset += sizeof(entry) + entry.key_size + entry.value_size;
    }
    return value;
}

bool catalog_set_fact(const char *key, const char *given)
{
    static char value[CATALOG_VALUE_MAX + 1]; /* under the lock: the caller's stack may be small */
    size_t earlier_size;

    catalog_lock();
    redact_fact(value, sizeof(value), key, given);
    struct catalog_entry entry = { CATALOG_FACT, strnlen(key, CATALOG_KEY_MAX), strlen(value) };
    const char *earlier = find_fact(key, entry.key_size, &earlier_size);
    bool is_new = earlier_size != entry.value_size || memcmp(earlier, value, earlier_size) != 0;
    bool changed = is_new && append(entry, key, value, ARENA_CATALOG_SIZE);
    catalog_unlock();
    return changed;
}

void catalog_get_fact(const char *key, char *value, size_t size)
{
    size_t found_size;

    catalog_lock();
    const char *found = find_fact(key, strlen(key), &found_size);
    snprintf(value, size, "%.*s", (int)found_size, found);
    catalog_unlock();
}
