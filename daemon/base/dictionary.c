#include "base/dictionary.h"

#include <sys/param.h>

#include "proto/hash.h"

struct dictionary_entry {
    uint64_t hash;
    size_t key_size;
    _Alignas(max_align_t) char item[]; /* and then the key */
};

static bool join_key(struct dictionary *dictionary, const struct strview *parts, size_t count)
{
    dictionary->key.count = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t size = MIN(parts[i].size, STRVIEW_MAX);

        if (!vector_reserve(&dictionary->key, sizeof(size) + size))
            return false;

        char *end = mempcpy(dictionary->key.items + dictionary->key.count, &size, sizeof(size));
        if (size > 0)
            memcpy(end, parts[i].bytes, size);
        dictionary->key.count += sizeof(size) + size;
    }
    return true;
}

/* The slot that holds the key, or else the empty one where it belongs. */
static struct dictionary_entry **probe(const struct dictionary *dictionary, uint64_t hash,
                                       const char *key, size_t size)
{
    for (size_t i = hash;; i++) {
        struct dictionary_entry **slot = &dictionary->slots[i & (dictionary->slot_count - 1)];

        if (!*slot || ((*slot)->hash == hash && (*slot)->key_size == size &&
                       memcmp((*slot)->item + dictionary->item_size, key, size) == 0))
            return slot;
    }
}

static bool grow(struct dictionary *dictionary)
{
    size_t count = MAX(2 * dictionary->slot_count, 64);
    struct dictionary_entry **slots = calloc(count, sizeof(void *));

    if (!slots)
        return false;
    free(dictionary->slots);
    dictionary->slots = slots;
    dictionary->slot_count = count;
    VECTOR_FOREACH (entry, &dictionary->entries)
        *probe(dictionary, (*entry)->hash, (*entry)->item + dictionary->item_size,
               (*entry)->key_size) = *entry;
    return true;
}

void *dictionary_find(struct dictionary *dictionary, const struct strview *parts, size_t count)
{
    if (!join_key(dictionary, parts, count) ||
        (2 * dictionary->entries.count >= dictionary->slot_count && !grow(dictionary)))
        return NULL;

    size_t size = dictionary->key.count;
    uint64_t hash = hash_bytes(0, dictionary->key.items, size);
    struct dictionary_entry **slot = probe(dictionary, hash, dictionary->key.items, size);
    if (*slot)
        return (*slot)->item;

    size_t entry_size = sizeof(struct dictionary_entry) + dictionary->item_size + size;
    AUTO_FREE struct dictionary_entry *entry = calloc(1, entry_size);
    if (!entry || !vector_push(&dictionary->entries, entry))
        return NULL;
    entry->hash = hash;
    entry->key_size = size;
    memcpy(entry->item + dictionary->item_size, dictionary->key.items, size);
    dictionary->footprint += entry_size;
    *slot = TAKE(entry);
    return (*slot)->item;
}

void *dictionary_item(const struct dictionary *dictionary, size_t index)
{
    return dictionary->entries.items[index]->item;
}

void dictionary_clear(struct dictionary *dictionary)
{
    VECTOR_FOREACH (entry, &dictionary->entries)
        free(*entry);
    vector_clear(&dictionary->entries);
    vector_clear(&dictionary->key);
    free(dictionary->slots);
    *dictionary = (struct dictionary){ dictionary->item_size };
}
