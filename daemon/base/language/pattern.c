#include "base/language/pattern.h"

#include <ctype.h>
#include <stdio.h>

static const char *skip_digits(const char *at, const char *end)
{
    while (at < end && isdigit((unsigned char)*at))
        at++;
    return at;
}

/* Past a number as printf() writes it, or NULL. */
static const char *skip_number(const char *at, const char *end)
{
    const char *first = at + (at < end && (*at == '-' || *at == '+'));

    at = skip_digits(first, end);
    if (at == first)
        return NULL;
    if (end - at > 1 && *at == '.' && isdigit((unsigned char)at[1]))
        at = skip_digits(at + 1, end);
    if (end - at > 2 && *at == 'e' && (at[1] == '-' || at[1] == '+'))
        at = skip_digits(at + 2, end);
    return at;
}

/* Follows the pattern up to its next text value. Returns how far that leads, or NULL. */
static const char *follow(struct pattern_match *match, const char **pattern, const char *at,
                          const char *end)
{
    for (; at && **pattern && **pattern != PATTERN_TEXT; ++*pattern) {
        const char *from = at;

        if (**pattern != PATTERN_NUMBER)
            at = at < end && *at == **pattern ? at + 1 : NULL;
        else if ((at = skip_number(at, end)))
            match->values[match->count++] = (struct strview){ from, at - from };
    }
    return at;
}

/* As with a shell's `*`, the shortest value after which the pattern goes on is never wrong. */
static const char *follow_text(struct pattern_match *match, const char **pattern, const char *at,
                               const char *end)
{
    size_t index = match->count;

    for (const char *stop = at; stop <= end; stop++) {
        const char *rest = *pattern + 1;

        match->count = index + 1;

        const char *next = follow(match, &rest, stop, end);
        if (next && (*rest || next == end)) {
            match->values[index] = (struct strview){ at, stop - at };
            *pattern = rest;
            return next;
        }
    }
    return NULL;
}

bool pattern_find(struct pattern_match *match, const struct translation *table, struct strview text)
{
    const char *end = text.bytes + text.size;

    for (match->entry = table; match->entry->english; match->entry++) {
        const char *pattern = match->entry->english;

        match->count = 0;

        const char *at = follow(match, &pattern, text.bytes, end);
        while (at && *pattern)
            at = follow_text(match, &pattern, at, end);
        if (at == end)
            return true;
    }
    return false;
}

char *pattern_fill(const struct translation *entry, const char *text, const char *number)
{
    char *filled = NULL;
    size_t size;
    FILE *out = open_memstream(&filled, &size);

    if (!out)
        return NULL;
    for (const char *at = entry->english; *at; at++)
        if (*at == PATTERN_TEXT || *at == PATTERN_NUMBER)
            fputs(*at == PATTERN_TEXT ? text : number, out);
        else
            fputc(*at, out);
    fclose(out);
    return filled;
}
