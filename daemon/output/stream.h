/*
 * Output at millions of values a second, in constant memory. Writes never fail one by one: the
 * first failure sticks, loops ask stream_is_good(), and stream_finish() reports it. What is still
 * buffered when a stream is freed unfinished is never written.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"

#define STREAM_BUFFER_SIZE (64 << 10)

struct stream {
    FILE *out;
    struct z_stream_s *gzip;
    int failure; /* an errno */
    size_t used;
    char buffer[STREAM_BUFFER_SIZE];
};

enum stream_encoding {
    STREAM_PLAIN,
    STREAM_GZIP
};

int stream_new(struct stream **ret, FILE *out, enum stream_encoding encoding, struct error *error);
void stream_free(struct stream *stream);
DEFINE_AUTO(stream)

int stream_finish(struct stream *stream, struct error *error);

static inline bool stream_is_good(const struct stream *stream)
{
    return stream->failure == 0;
}

void stream_write_slowly(struct stream *stream, const char *bytes, size_t size);

static inline void stream_write(struct stream *stream, const char *bytes, size_t size)
{
    if (size > STREAM_BUFFER_SIZE - stream->used) {
        stream_write_slowly(stream, bytes, size);
        return;
    }
    memcpy(stream->buffer + stream->used, bytes, size);
    stream->used += size;
}

/* As it is: for our own punctuation and names. */
static inline void stream_put(struct stream *stream, const char *text)
{
    stream_write(stream, text, strlen(text));
}

void stream_integer(struct stream *stream, int64_t value);

/* `value` divided by 10^`decimals`, exactly, without trailing zeroes. Up to 9 decimals. */
void stream_fixed(struct stream *stream, int64_t value, unsigned decimals);

/* `value` is finite. */
void stream_real(struct stream *stream, double value);

/* The inside of a JSON string. Ill-formed UTF-8 is repaired. */
void stream_escaped(struct stream *stream, const char *text);

/* A JSON string, or null for NULL. */
void stream_string(struct stream *stream, const char *text);

/* On one line. NULL, which a failed json_pack() gives, fails the stream. */
void stream_json(struct stream *stream, const json_t *value);
