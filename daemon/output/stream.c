#include "output/stream.h"

#include <math.h>
#include <zlib.h>

#include "base/json.h"
#include "base/text.h"

#define GZIP_WINDOW_BITS (15 + 16) /* the 16 asks for a gzip header */
#define GZIP_MEMORY_LEVEL 8
#define NUMBER_SIZE_MAX 32

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    if (stream->gzip)
        deflateEnd(stream->gzip);
    free(stream->gzip);
    free(stream);
}

int stream_new(struct stream **ret, FILE *out, enum stream_encoding encoding, struct error *error)
{
    AUTO(stream) stream = calloc(1, sizeof(*stream));

    if (!stream)
        return error_no_memory(error);
    stream->out = out;
    if (encoding == STREAM_GZIP) {
        stream->gzip = calloc(1, sizeof(*stream->gzip));
        if (!stream->gzip || deflateInit2(stream->gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                                          GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
            return error_no_memory(error);
    }
    *ret = TAKE(stream);
    return 0;
}

static void emit(struct stream *stream, const void *bytes, size_t size)
{
    errno = 0;
    if (stream_is_good(stream) && fwrite(bytes, 1, size, stream->out) != size)
        stream->failure = errno ?: EIO;
}

static void emit_compressed(struct stream *stream, int flush)
{
    z_stream *gzip = stream->gzip;
    unsigned char compressed[16 << 10];

    gzip->next_in = (unsigned char *)stream->buffer;
    gzip->avail_in = stream->used;
    do {
        gzip->next_out = compressed;
        gzip->avail_out = sizeof(compressed);
        deflate(gzip, flush);
        emit(stream, compressed, sizeof(compressed) - gzip->avail_out);
    } while (gzip->avail_out == 0);
}

static void drain(struct stream *stream, bool is_last)
{
    if (stream->gzip)
        emit_compressed(stream, is_last ? Z_FINISH : Z_NO_FLUSH);
    else
        emit(stream, stream->buffer, stream->used);
    stream->used = 0;
}

int stream_finish(struct stream *stream, struct error *error)
{
    drain(stream, true);
    errno = 0;
    if (stream_is_good(stream) && fflush(stream->out) != 0)
        stream->failure = errno ?: EIO;
    if (stream_is_good(stream))
        return 0;
    errno = stream->failure;
    return error_set(error, -errno, "write_failed", "cannot write the output: %m");
}

void stream_write_slowly(struct stream *stream, const char *bytes, size_t size)
{
    while (size > 0) {
        size_t room = STREAM_BUFFER_SIZE - stream->used, part = size < room ? size : room;

        memcpy(stream->buffer + stream->used, bytes, part);
        stream->used += part;
        bytes += part;
        size -= part;
        if (stream->used == STREAM_BUFFER_SIZE)
            drain(stream, false);
    }
}

static const uint64_t powers_of_ten[] = {
    1,    1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
    1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19,
};

/* None for 0. */
static unsigned count_digits(uint64_t value)
{
    unsigned at_least = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* times log10(2) */

    return at_least + (value >= powers_of_ten[at_least]);
}

/* Writes the last `count` digits of `value`, two at a time. Returns the digits that are left. */
static inline uint64_t write_digits(char *out, unsigned count, uint64_t value)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";

    for (; count >= 2; count -= 2, value /= 100)
        memcpy(out + count - 2, &pairs[value % 100 * 2], 2);
    if (count == 0)
        return value;
    *out = (char)('0' + value % 10);
    return value / 10;
}

static inline void write_decimal(struct stream *stream, int64_t value, unsigned decimals)
{
    uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;

    for (; decimals > 0 && magnitude % 10 == 0; decimals--)
        magnitude /= 10;
    if (STREAM_BUFFER_SIZE - stream->used < NUMBER_SIZE_MAX)
        drain(stream, false);
    if (value < 0)
        stream->buffer[stream->used++] = '-';

    char *out = stream->buffer + stream->used;
    unsigned digits = count_digits(magnitude), whole = digits > decimals ? digits - decimals : 1;

    write_digits(out, whole, write_digits(out + whole + 1, decimals, magnitude));
    out[whole] = '.';
    stream->used += decimals > 0 ? whole + 1 + decimals : whole;
}

void stream_fixed(struct stream *stream, int64_t value, unsigned decimals)
{
    write_decimal(stream, value, decimals);
}

void stream_integer(struct stream *stream, int64_t value)
{
    write_decimal(stream, value, 0);
}

void stream_real(struct stream *stream, double value)
{
    char text[NUMBER_SIZE_MAX];

    /* As many decimals as a double holds, up to a second's nanoseconds. printf() is far slower. */
    if (value == 0 || (fabs(value) >= 1e-3 && fabs(value) < 1e6))
        stream_fixed(stream, llround(value * 1e9), 9);
    else if (fabs(value) >= 1e6 && fabs(value) < 1e9)
        stream_fixed(stream, llround(value * 1e6), 6);
    else
        stream_write(stream, text, snprintf(text, sizeof(text), "%.15g", value));
}

static bool is_plain(unsigned char byte)
{
    return byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\';
}

/* Returns how many bytes of `text` it took. */
static size_t escape_character(struct stream *stream, const char *text)
{
    size_t size = text_character_size(text, strnlen(text, 4));
    char escape[8];

    if (size == 0)
        stream_put(stream, "?");
    else if (size > 1)
        stream_write(stream, text, size);
    else if (*text == '"' || *text == '\\')
        stream_write(stream, (char[]){ '\\', *text }, 2);
    else
        stream_write(stream, escape, snprintf(escape, sizeof(escape), "\\u%04x", *text));
    return size ?: 1;
}

void stream_escaped(struct stream *stream, const char *text)
{
    while (*text) {
        size_t size = 0;

        while (is_plain(text[size]))
            size++;
        stream_write(stream, text, size);
        text += size;
        if (*text)
            text += escape_character(stream, text);
    }
}

void stream_string(struct stream *stream, const char *text)
{
    if (!text) {
        stream_put(stream, "null");
        return;
    }
    stream_put(stream, "\"");
    stream_escaped(stream, text);
    stream_put(stream, "\"");
}

static int write_piece(const char *bytes, size_t size, void *stream)
{
    stream_write(stream, bytes, size);
    return 0;
}

void stream_json(struct stream *stream, const json_t *value)
{
    size_t flags = JSON_ENCODE_ANY | JSON_PRECISION;

    if (json_dump_callback(value, write_piece, stream, flags) < 0 && stream_is_good(stream))
        stream->failure = ENOMEM;
}
