/* Text from outside, made safe to store and to show. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/auto.h"

#define RFC3339_SIZE 40
#define BYTE_ORDER_MARK "\xef\xbb\xbf" /* with which some editors begin a file */

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL. */
static inline const char *text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static inline char *text_skip_byte_order_mark(char *text)
{
    return text_after(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text;
}

/* Without the blanks around it, a web page's no-break spaces among them. In place. */
char *text_trim(char *text);

/* Cuts the next line off `rest`, at LF, CRLF or CR. NULL at the end. */
char *text_next_line(char **rest);

/* The length of the UTF-8 character that starts `text`; 0 for NUL and for anything ill-formed. */
size_t text_character_size(const char *text, size_t size);

/* Replaces each byte that is NUL, or is not part of a UTF-8 character, with '?'. */
void text_repair(char *text, size_t size);

/* A repaired, terminated copy. NULL without memory. */
char *text_copy(const char *text, size_t size);

/* The same in `buffer`, which it returns; cut to fit. */
char *text_copy_to(char *buffer, size_t capacity, const char *text, size_t size);

/* From malloc(), or NULL. */
char *text_format(const char *format, ...) PRINTF(1);

/* As vsnprintf(), but what is cut short or ill-formed is still UTF-8. */
void text_vprint(char *buffer, size_t size, const char *format, va_list arguments);

/* Adds an item to the list in `buffer`, after `separator` unless it is the first; cut to fit. */
void text_append(char *buffer, size_t size, const char *separator, const char *format, ...)
    PRINTF(4);

/* As 2026-01-31T12:00:00.123Z. Returns `buffer`. */
const char *text_rfc3339(char buffer[static RFC3339_SIZE], int64_t unix_ns);

/* Whether `word` is among the space-separated `words`, which may be NULL. */
bool text_has_word(const char *words, const char *word);
