/* Text as the parsers hand it over, with no terminator; and the numbers in it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* All zeroes is an unknown one. */
struct strview {
    const char *bytes;
    size_t size;
};

/* `text` may be NULL. */
static inline struct strview strview_of(const char *text)
{
    return (struct strview){ text, text ? strlen(text) : 0 };
}

static inline bool strview_starts(struct strview view, const char *text)
{
    return view.size >= strlen(text) && view.bytes && memcmp(view.bytes, text, strlen(text)) == 0;
}

static inline bool strview_is(struct strview view, const char *text)
{
    return view.size == strlen(text) && strview_starts(view, text);
}

/* What follows `prefix`; unknown if it does not start so. */
static inline struct strview strview_after(struct strview view, const char *prefix)
{
    if (!strview_starts(view, prefix))
        return (struct strview){ 0 };
    return (struct strview){ view.bytes + strlen(prefix), view.size - strlen(prefix) };
}

bool strview_ends(struct strview view, const char *text);
bool strview_holds(struct strview view, const char *text);

/* `texts` ends with NULL. */
bool strview_is_among(struct strview view, const char *const *texts);

/* Returns what comes before the first `separator`, and leaves what follows it. */
struct strview strview_split(struct strview *view, char separator);

/* Without blanks and quotes at its ends. "N/A" becomes unknown, as an empty one does. */
struct strview strview_trim(struct strview view);

/* As text_copy_to(), but an empty one gives NULL. */
const char *strview_copy(struct strview view, char *buffer, size_t capacity);

/* For "%.*s". */
#define STRVIEW_SHOWN(view) (int)((view).size < 60 ? (view).size : 60), (view).bytes ?: ""

/*
 * A decimal number times 10^`decimals`, rounded; INT64_MIN if it is none or does not fit. It never
 * passes through a double, which holds a Unix time only to 256 ns.
 */
int64_t strview_fixed(struct strview view, int decimals);

/* From 0 to INT32_MAX; INT64_MIN otherwise, as for the vendor's "none", 4294967295. */
int64_t strview_index(struct strview view);

/* NAN if it is none. */
double strview_real(struct strview view);
