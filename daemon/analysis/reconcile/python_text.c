#include "analysis/reconcile/python_text.h"

#include <ctype.h>

#include "base/text.h"

static int read_unit(struct python_text *text)
{
    int first = getc_unlocked(text->file);
    if (text->encoding == UTF_8 || first == EOF)
        return first;

    int second = getc_unlocked(text->file);
    if (second == EOF)
        return EOF;
    return text->encoding == UTF_16_LE ? second << 8 | first : first << 8 | second;
}

static int take(struct python_text *text)
{
    int unit = text->next;

    text->line += unit == '\n';
    text->column = unit == '\n' ? 1 : text->column + 1;
    text->next = unit == EOF ? EOF : read_unit(text);
    return unit;
}

/* PowerShell's `>` writes UTF-16, which begins with FF FE or FE FF. No JSON in UTF-8 does. */
void python_text_begin(struct python_text *text, FILE *file)
{
    int first = getc(file);

    ungetc(first, file);
    *text = (struct python_text){ file, .line = 1, .column = 1 };
    text->encoding = first == 0xff ? UTF_16_LE : first == 0xfe ? UTF_16_BE : UTF_8;
    text->next = read_unit(text);
}

/* Generated text has halves of surrogate pairs, which yajl misreads. No name or id has any. */
static void put_escaped(struct python_text *text, unsigned unit)
{
    text->size += sprintf(text->piece + text->size, "\\u%04x", unit >> 11 == 0x1b ? 0xfffd : unit);
}

static void put(struct python_text *text, int unit)
{
    if (text->encoding != UTF_8 && unit > 0x7f)
        put_escaped(text, unit);
    else if (unit != EOF)
        text->piece[text->size++] = (char)unit;
}

static bool is_ascii_and(int (*is_of_class)(int), int unit)
{
    return isascii(unit) && is_of_class(unit);
}

static void read_escape(struct python_text *text)
{
    char digits[5] = "";

    take(text);
    if (text->next != 'u') {
        put(text, '\\');
        put(text, take(text));
        return;
    }
    take(text);
    for (size_t i = 0; i < 4 && is_ascii_and(isxdigit, text->next); i++)
        digits[i] = (char)take(text);
    put_escaped(text, strtoul(digits, NULL, 16));
}

/* A line break ends it too, so that a missing quote is reported on its own line. */
static bool is_in_string(const struct python_text *text)
{
    return text->next != '"' && text->next != '\n' && text->next != EOF;
}

static void read_string(struct python_text *text)
{
    put(text, take(text));
    while (is_in_string(text) && text->size <= PYTHON_TEXT_MAX)
        if (text->next == '\\')
            read_escape(text);
        else
            put(text, take(text));
    while (is_in_string(text))
        if (take(text) == '\\')
            take(text);
    put(text, take(text));
}

static bool is_in_word(int unit)
{
    return is_ascii_and(isalnum, unit) || unit == '.' || unit == '-' || unit == '+';
}

static void read_word(struct python_text *text)
{
    while (is_in_word(text->next) && text->size < PYTHON_TEXT_MAX)
        put(text, take(text));
    memcpy(text->piece + text->size++, " ", sizeof(" ")); /* so that the parser sees its end */
    if (text_equal(text->piece, "NaN ") || text_equal(text->piece, "Infinity ") ||
        text_equal(text->piece, "-Infinity "))
        text->size = sprintf(text->piece, "\"\"");
}

/* Files that were joined have a byte order mark in the middle too. */
static bool is_blank(int unit)
{
    return is_ascii_and(isspace, unit) || unit == 0xfeff || unit == 0xef || unit == 0xbb ||
           unit == 0xbf;
}

bool python_text_advance(struct python_text *text)
{
    while (is_blank(text->next))
        take(text);
    if (text->next == EOF)
        return false;

    text->piece_line = text->line;
    text->piece_column = text->column;
    text->size = 0;
    if (text->next == '"')
        read_string(text);
    else if (is_in_word(text->next))
        read_word(text);
    else
        put(text, take(text));
    return true;
}
