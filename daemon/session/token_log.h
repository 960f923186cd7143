/*
 * The encoding of token_log.entries. An entry says that a request got tokens at a time:
 *
 *     varint  zigzag(request - previous request) << 2 | has_time << 1 | has_count
 *     varint  zigzag(time - previous time)     if has_time; otherwise the same time
 *     varint  count                            if has_count; otherwise 1
 *
 * Each blob starts from request 0 and time 0. Most entries of a decode step take one byte.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOKEN_ENTRY_SIZE_MAX 30

struct token_entry {
    int64_t request, time_ns;
    uint32_t count;
};

static inline uint64_t zigzag_difference(int64_t value, int64_t previous)
{
    uint64_t difference = (uint64_t)value - (uint64_t)previous;

    return difference << 1 ^ -(difference >> 63);
}

static inline int64_t zigzag_add(int64_t previous, uint64_t zigzag)
{
    return (int64_t)((uint64_t)previous + (zigzag >> 1 ^ -(zigzag & 1)));
}

static inline uint8_t *varint_put(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline bool varint_get(const uint8_t **in, const uint8_t *end, uint64_t *ret)
{
    *ret = 0;
    for (unsigned shift = 0; *in < end && shift < 64; shift += 7) {
        uint8_t byte = *(*in)++;

        *ret |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Returns the end of what it wrote. */
static inline uint8_t *token_entry_put(uint8_t *out, const struct token_entry *entry,
                                       const struct token_entry *previous)
{
    bool has_time = entry->time_ns != previous->time_ns, has_count = entry->count != 1;

    out = varint_put(out, zigzag_difference(entry->request, previous->request) << 2 |
                              has_time << 1 | has_count);
    if (has_time)
        out = varint_put(out, zigzag_difference(entry->time_ns, previous->time_ns));
    return has_count ? varint_put(out, entry->count) : out;
}

/* If this byte is a whole entry, of one token at the same time: how far on its request is, or 0. */
static inline unsigned token_entry_plain_step(uint8_t byte)
{
    return byte & 0x87 ? 0 : byte >> 3;
}

/* `entry` holds the previous one, or zeroes at a blob's start. False if the blob is cut short. */
static inline bool token_entry_get(const uint8_t **in, const uint8_t *end,
                                   struct token_entry *entry)
{
    uint64_t head, time = 0, count = 1;

    if (!varint_get(in, end, &head) || (head & 2 && !varint_get(in, end, &time)) ||
        (head & 1 && !varint_get(in, end, &count)))
        return false;
    entry->request = zigzag_add(entry->request, head >> 2);
    entry->time_ns = zigzag_add(entry->time_ns, time);
    entry->count = (uint32_t)count;
    return true;
}
