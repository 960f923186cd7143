/*
 * A sequence that may be longer than memory: items are appended, perhaps sorted, and then read in
 * order through cursors. It is how an analysis or an import holds whatever grows with its input.
 *
 * Items lie in pages. All spools of the process together keep SPOOL_MEMORY in memory, and further
 * pages go to one unlinked file in $TMPDIR or /var/tmp, as those of a database's sort do. If that
 * cannot be written they stay in memory, since a full disk is no reason to refuse a summary.
 *
 * Any number of threads may read a spool that none changes.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/vector.h"

#define SPOOL_PAGE_SIZE (16 << 10)
#define SPOOL_MEMORY (16 << 20)

struct spool {
    void *tail; /* the items that follow the last full page */
    size_t count;
    size_t tail_count, tail_capacity, item_size;
    size_t skipped; /* see spool_narrow() */
    VECTOR(struct spool_page) pages;
};

/* All zeroes is an empty one. */
#define SPOOL(type)       \
    union {               \
        struct spool any; \
        struct {          \
            type *tail;   \
            size_t count; \
        };                \
    }

#define AUTO_SPOOL CLEANUP(spool_clear)

/* Appends an item. False without memory. */
#define spool_push(spool, ...)                                \
    (((spool)->any.tail_count < (spool)->any.tail_capacity || \
      spool_grow(&(spool)->any, sizeof(*(spool)->tail))) &&   \
     ((spool)->tail[(spool)->any.tail_count++] = (__VA_ARGS__), (spool)->count++, true))
bool spool_grow(struct spool *spool, size_t item_size);

/* These two take a SPOOL. Sorting takes one pass if it is in order, and fails without memory. */
void spool_clear(void *spool);
bool spool_sort(void *spool, int (*compare)(const void *a, const void *b));

/* Makes a shallow copy show only the items from `first` to before `end`. */
#define spool_narrow(copy, first, end) ((copy)->any.skipped = (first), (copy)->count = (end))

/* An item that it gives lasts until it gives another. Its user may set `index`. */
struct spool_cursor {
    const struct spool *spool;
    size_t index;
    size_t first, count; /* of the page at hand */
    const char *items;
    _Alignas(max_align_t) char buffer[SPOOL_PAGE_SIZE];
};

#define spool_open(spool) ((struct spool_cursor){ &(spool)->any, (spool)->any.skipped })

bool spool_turn_page(struct spool_cursor *cursor, size_t index);

/* NULL past the end. */
static inline const void *spool_at(struct spool_cursor *cursor, size_t index)
{
    if (index - cursor->first >= cursor->count && !spool_turn_page(cursor, index))
        return NULL;
    return cursor->items + (index - cursor->first) * cursor->spool->item_size;
}

static inline const void *spool_peek(struct spool_cursor *cursor)
{
    return spool_at(cursor, cursor->index);
}

static inline const void *spool_next(struct spool_cursor *cursor)
{
    return spool_at(cursor, cursor->index++);
}

#define SPOOL_FOREACH(item, items)                                                   \
    for (struct spool_cursor item##_cursor = spool_open(items); item##_cursor.spool; \
         item##_cursor.spool = NULL)                                                 \
        for (const __typeof__(*(items)->tail) *item; (item = spool_next(&item##_cursor));)

/* Moves past the items for which `is_before`, which reads `item`, holds. Gives the next, or NULL.
 */
#define spool_skip(cursor, type, item, is_before)          \
    ({                                                     \
        const type *item;                                  \
        while ((item = spool_peek(cursor)) && (is_before)) \
            (cursor)->index++;                             \
        item;                                              \
    })

/* A binary search, as vector_count_before(). */
#define spool_count_before(items, item, is_before)                               \
    ({                                                                           \
        struct spool_cursor probe_ = spool_open(items);                          \
        size_t low_ = 0, high_ = (items)->count;                                 \
        while (low_ < high_) {                                                   \
            size_t middle_ = low_ + (high_ - low_) / 2;                          \
            const __typeof__(*(items)->tail) *item = spool_at(&probe_, middle_); \
            if (item && (is_before))                                             \
                low_ = middle_ + 1;                                              \
            else                                                                 \
                high_ = middle_;                                                 \
        }                                                                        \
        low_;                                                                    \
    })

/*
 * A page that cannot be read back comes as zeroes, and is counted here for the whole process.
 * An answer is good only if the count stood still while it was made.
 */
uint64_t spool_read_failures(void);
int spool_check(uint64_t failures_before, struct error *error);
