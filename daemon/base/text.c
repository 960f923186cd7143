#include "base/text.h"

#include <ctype.h>
#include <utf8proc.h>

#include "proto/clock.h"

char *text_trim(char *text)
{
    char *start = NULL, *end = text;
    int32_t point;

    for (char *at = text, *next; *at; at = next) {
        ssize_t size = utf8proc_iterate((const uint8_t *)at, -1, &point);

        next = at + (size > 0 ? size : 1);
        if (!isspace((unsigned char)*at) && utf8proc_category(point) != UTF8PROC_CATEGORY_ZS) {
            start = start ?: at;
            end = next;
        }
    }
    *end = '\0';
    return start ?: end;
}

char *text_next_line(char **rest)
{
    char *line = *rest, *end = line + strcspn(line, "\r\n");

    if (!line[0])
        return NULL;
    *rest = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    return line;
}

size_t text_character_size(const char *text, size_t size)
{
    int32_t point;
    ssize_t length = utf8proc_iterate((const uint8_t *)text, (ssize_t)size, &point);

    return point > 0 ? length : 0;
}

void text_repair(char *text, size_t size)
{
    for (size_t i = 0; i < size;) {
        bool is_ascii = (signed char)text[i] > 0; /* nearly all are, and need no call */
        size_t length = is_ascii ? 1 : text_character_size(text + i, size - i);

        if (length == 0)
            text[i++] = '?';
        i += length;
    }
}

char *text_copy_to(char *buffer, size_t capacity, const char *text, size_t size)
{
    size = size < capacity ? size : capacity - 1;
    if (size)
        text_repair(memcpy(buffer, text, size), size);
    buffer[size] = '\0';
    return buffer;
}

char *text_copy(const char *text, size_t size)
{
    char *copy = malloc(size + 1);

    return copy ? text_copy_to(copy, size + 1, text, size) : NULL;
}

char *text_format(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return size < 0 ? NULL : text;
}

void text_vprint(char *buffer, size_t size, const char *format, va_list arguments)
{
    vsnprintf(buffer, size, format, arguments);
    text_repair(buffer, strlen(buffer));
}

void text_append(char *buffer, size_t size, const char *separator, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;

    if (used)
        snprintf(buffer + used, size - used, "%s", separator);
    used = strlen(buffer);
    va_start(arguments, format);
    text_vprint(buffer + used, size - used, format, arguments);
    va_end(arguments);
}

const char *text_rfc3339(char buffer[static RFC3339_SIZE], int64_t unix_ns)
{
    time_t seconds = unix_ns / NS_PER_S;
    struct tm utc;
    size_t length = strftime(buffer, RFC3339_SIZE, "%FT%T", gmtime_r(&seconds, &utc));

    snprintf(buffer + length, RFC3339_SIZE - length, ".%03dZ",
             abs((int)(unix_ns % NS_PER_S / NS_PER_MS)));
    return buffer;
}

bool text_has_word(const char *words, const char *word)
{
    size_t size = strlen(word);

    for (const char *at = words; at && size > 0 && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[size] == ' ' || at[size] == '\0'))
            return true;
    return false;
}
