#include "output/csv.h"

#include <math.h>

#include "base/text.h"

void csv_cell(struct csv *csv)
{
    if (csv->is_in_row)
        stream_put(csv->stream, ",");
    csv->is_in_row = true;
}

void csv_end_row(struct csv *csv)
{
    stream_put(csv->stream, "\n");
    csv->is_in_row = false;
}

/* Returns how many bytes of `text` it took. */
static size_t write_character(struct stream *stream, const char *text)
{
    size_t size = text_character_size(text, strnlen(text, 4));

    if (*text == '"')
        stream_put(stream, "\"");
    stream_write(stream, size ? text : "?", size ?: 1);
    return size ?: 1;
}

static bool looks_like_formula(const char *text)
{
    char first = text[strspn(text, " ")];

    return first && strchr("=+-@\t\r\n", first);
}

void csv_text(struct csv *csv, const char *text)
{
    csv_cell(csv);
    if (!text)
        return;

    /* Some spreadsheets split at semicolons or tabs. */
    const char *quote = strpbrk(text, ",\"\r\n;\t") ? "\"" : "";
    stream_put(csv->stream, quote);
    if (looks_like_formula(text))
        stream_put(csv->stream, "'");
    while (*text)
        text += write_character(csv->stream, text);
    stream_put(csv->stream, quote);
}

void csv_number(struct csv *csv, double value)
{
    csv_cell(csv);
    if (isfinite(value))
        stream_real(csv->stream, value);
}

static bool is_plain(unsigned char byte)
{
    return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\'' && byte != '\\';
}

void csv_python_string(struct csv *csv, const char *text)
{
    struct stream *stream = csv->stream;
    char escape[8];

    stream_put(stream, "'");
    while (*text) {
        size_t size = 0;

        while (is_plain(text[size]))
            size++;
        if (size > 0)
            stream_write(stream, text, size);
        else if (*text == '"' || (unsigned char)*text >= 0x80)
            size = write_character(stream, text);
        else
            stream_write(stream, escape, snprintf(escape, sizeof(escape), "\\x%02x", *text));
        text += size ?: 1;
    }
    stream_put(stream, "'");
}
