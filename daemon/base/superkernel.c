#include "base/superkernel.h"

#include <stdio.h>

#include "base/text.h"

#define START "_start_"
#define END "_end_"
#define HASH_DIGITS_MIN 16
#define TYPE_SIZE 46

struct strview compiled_kernel_type(const char *kernel, const char *end)
{
    const char *start = text_after(kernel, "static_kernel_") ?: kernel, *at = start;

    while (at < end && !(*at == '_' && strspn(at + 1, "0123456789abcdef") >= HASH_DIGITS_MIN))
        at++;
    return (struct strview){ start, at - start };
}

static void copy_type(char type[static TYPE_SIZE], const char *kernel, const char *end)
{
    struct strview view = compiled_kernel_type(kernel, end);

    text_copy_to(type, TYPE_SIZE, view.bytes, view.size);
}

size_t superkernel_parts(const char *name, char parts[static SUPERKERNEL_PARTS_SIZE])
{
    const char *start = text_after(name, "sk_") ? strstr(name, START) : NULL;
    const char *end = start ? strstr(start + strlen(START), END) : NULL;
    char first[TYPE_SIZE], last[TYPE_SIZE];

    if (!end)
        return 0;
    copy_type(first, start + strlen(START), end);
    copy_type(last, end + strlen(END), strchr(end, '\0'));
    if (text_equal(first, last))
        snprintf(parts, SUPERKERNEL_PARTS_SIZE, "%s", first);
    else
        snprintf(parts, SUPERKERNEL_PARTS_SIZE, "%s..%s", first, last);
    return start - name;
}
