#include "base/vector.h"

#include <string.h>
#include <sys/param.h>

bool vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    size_t larger = MAX(MAX(needed, 8), *capacity * 2);
    void *memory;

    memcpy(&memory, items, sizeof(memory));
    memory = reallocarray(memory, larger, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof(memory));
    *capacity = larger;
    return true;
}
