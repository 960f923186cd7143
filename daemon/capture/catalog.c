#include "capture/catalog.h"

#include "base/text.h"

static const char *terminated(char *buffer, const char *text, size_t size)
{
    text_repair(memcpy(buffer, text, size), size);
    buffer[size] = '\0';
    return buffer;
}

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
            visit(context, entry.kind, terminated(key, at, entry.key_size),
                  terminated(value, at + entry.key_size, entry.value_size));
        at += entry.key_size + entry.value_size;
    }
    return at == end;
}
