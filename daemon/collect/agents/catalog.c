#include "collect/agents/catalog.h"

#include "base/text.h"

bool catalog_visit(const char *entries, size_t size, catalog_visitor *visit, void *context)
{
    char key[CATALOG_KEY_MAX + 1], value[CATALOG_VALUE_MAX + 1];
    const char *at = entries, *end = entries + size;
    struct catalog_entry entry;

    while (end - at >= (ptrdiff_t)sizeof(entry)) {
        memcpy(&entry, at, sizeof(entry));
        at += sizeof(entry);
        if (entry.value_size > CATALOG_VALUE_MAX || entry.key_size + entry.value_size > end - at)
            return false;
        if (visit)
            visit(context, entry.kind, text_copy_to(key, sizeof(key), at, entry.key_size),
                  text_copy_to(value, sizeof(value), at + entry.key_size, entry.value_size));
        at += entry.key_size + entry.value_size;
    }
    return at == end;
}
