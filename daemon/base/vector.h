/* A growing array of any type. All zeroes is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/auto.h"

#define VECTOR(type)            \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* For a VECTOR variable: `items` comes first, so the plain cleanup frees it. */
#define AUTO_VECTOR AUTO_FREE

/* Makes room for `extra` more items. False without memory. */
#define vector_reserve(vector, extra)                                              \
    ((vector)->count + (extra) <= (vector)->capacity ||                            \
     vector_grow(&(vector)->items, &(vector)->capacity, (vector)->count + (extra), \
                 sizeof(__typeof__(*(vector)->items))))

/* Appends an item. False without memory. */
#define vector_push(vector, ...) \
    (vector_reserve(vector, 1) && ((vector)->items[(vector)->count++] = (__VA_ARGS__), true))

#define vector_clear(vector) (free(TAKE((vector)->items)), (vector)->count = (vector)->capacity = 0)

#define VECTOR_FOREACH(item, vector)                                                           \
    for (__auto_type item = (vector)->items; item && item < (vector)->items + (vector)->count; \
         item++)

/* For a comparison function: -1, 0 or 1. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

#define vector_sort(vector, compare)                                                              \
    ((vector)->count > 1                                                                          \
         ? qsort((vector)->items, (vector)->count, sizeof(__typeof__(*(vector)->items)), compare) \
         : (void)0)

/* A binary search: how many items come first for which `is_before`, which reads `item`, holds. */
#define vector_count_before(vector, item, is_before)      \
    ({                                                    \
        size_t low_ = 0, high_ = (vector)->count;         \
        while (low_ < high_) {                            \
            size_t middle_ = low_ + (high_ - low_) / 2;   \
            __auto_type item = &(vector)->items[middle_]; \
            if (is_before)                                \
                low_ = middle_ + 1;                       \
            else                                          \
                high_ = middle_;                          \
        }                                                 \
        low_;                                             \
    })

bool vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size);
