#include "analysis/reconcile/python_text.h"

#include <ctype.h>

#include "base/text.h"

static int read_byte(struct python_text *text)
{
    while (!text->unread.size) {
        int r = input_next(text->input, &text->unread, text->error);

        if (r <= 0) {
            text->failure = r;
            return EOF;
        }
    }
    text->unread.size--;
    return (unsigned char)*text->unread.bytes++;
}

static int take(struct python_text *text)
{
    int byte = text->next;

    text->line += byte == '\n';
    text->column = byte == '\n' ? 1 : text->column + 1;
    text->next = byte == EOF ? EOF : read_byte(text);
    return byte;
}

void python_text_begin(struct python_text *text, struct input *input, struct error *error)
{
    *text = (struct python_text){ input, error, .line = 1, .column = 1 };
    text->next = read_byte(text);
}

/* Generated text has halves of surrogate pairs, which yajl misreads. No name or id has any. */
static void put_escaped(struct python_text *text, unsigned unit)
{
    text->size += sprintf(text->piece + text->size, "\\u%04x", unit >> 11 == 0x1b ? 0xfffd : unit);
}

static void put(struct python_text *text, int byte)
{
    if (byte != EOF)
        text->piece[text->size++] = (char)byte;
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
    for (size_t i = 0; i < 4 && isxdigit(text->next); i++)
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

static bool is_in_word(int byte)
{
    return isalnum(byte) || byte == '.' || byte == '-' || byte == '+';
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

bool python_text_advance(struct python_text *text)
{
    while (isspace(text->next))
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
