/* Items of one size, found by a key of several strings. */
#pragma once

#include "base/parse/strview.h"
#include "base/vector.h"

/* A string counts up to here, in a key and in a session. */
#define STRVIEW_MAX 4096

/* Empty when all but `item_size` is zero. */
struct dictionary {
    size_t item_size;
    VECTOR(struct dictionary_entry *) entries; /* in the order of their making */
    struct dictionary_entry **slots;
    size_t slot_count;
    size_t footprint; /* in bytes */
    VECTOR(char) key;
};

#define DICTIONARY_OF(type) ((struct dictionary){ sizeof(type) })

/* The item with this key, which is all zeroes if new and never moves. NULL without memory. */
void *dictionary_find(struct dictionary *dictionary, const struct strview *parts, size_t count);
#define dictionary_get(dictionary, ...)                            \
    dictionary_find(dictionary, (struct strview[]){ __VA_ARGS__ }, \
                    LENGTH(((struct strview[]){ __VA_ARGS__ })))

/* A variable's bytes, as part of a key. */
#define KEY_OF(variable) ((struct strview){ (const char *)&(variable), sizeof(variable) })

void *dictionary_item(const struct dictionary *dictionary, size_t index);
void dictionary_clear(struct dictionary *dictionary);
