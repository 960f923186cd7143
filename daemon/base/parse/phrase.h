/* Text as the parsers hand it over, with no terminator; and the numbers in it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* All zeroes is an unknown one. */
struct phrase {
    const char *bytes;
    size_t size;
};

/* `text` may be NULL. */
static inline struct phrase phrase_of(const char *text)
{
    return (struct phrase){ text, text ? strlen(text) : 0 };
}

static inline bool phrase_starts(struct phrase phrase, const char *text)
{
    return phrase.size >= strlen(text) && phrase.bytes &&
           memcmp(phrase.bytes, text, strlen(text)) == 0;
}

static inline bool phrase_is(struct phrase phrase, const char *text)
{
    return phrase.size == strlen(text) && phrase_starts(phrase, text);
}

/* What follows `prefix`; unknown if it does not start so. */
static inline struct phrase phrase_after(struct phrase phrase, const char *prefix)
{
    if (!phrase_starts(phrase, prefix))
        return (struct phrase){ 0 };
    return (struct phrase){ phrase.bytes + strlen(prefix), phrase.size - strlen(prefix) };
}

bool phrase_ends(struct phrase phrase, const char *text);
bool phrase_holds(struct phrase phrase, const char *text);

/* `texts` ends with NULL. */
bool phrase_is_among(struct phrase phrase, const char *const *texts);

/* Returns what comes before the first `separator`, and leaves what follows it. */
struct phrase phrase_split(struct phrase *phrase, char separator);

/* Without blanks and quotes at its ends. "N/A" becomes unknown, as an empty one does. */
struct phrase phrase_trim(struct phrase phrase);

/* As text_copy_to(), but an empty one gives NULL. */
const char *phrase_copy(struct phrase phrase, char *buffer, size_t capacity);

/* For "%.*s". */
#define PHRASE_SHOWN(phrase) (int)((phrase).size < 60 ? (phrase).size : 60), (phrase).bytes ?: ""

/*
 * A decimal number times 10^`decimals`, rounded; INT64_MIN if it is none or does not fit. It never
 * passes through a double, which holds a Unix time only to 256 ns.
 */
int64_t phrase_fixed(struct phrase phrase, int decimals);

/* From 0 to INT32_MAX; INT64_MIN otherwise, as for the vendor's "none", 4294967295. */
int64_t phrase_index(struct phrase phrase);

/* NAN if it is none. */
double phrase_real(struct phrase phrase);
