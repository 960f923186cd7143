/* A fast hash of short texts. Shortened request ids end with it, so it must never change. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t hash_mix(uint64_t hash, uint64_t word)
{
    unsigned __int128 product =
        (unsigned __int128)(hash ^ word ^ 0x243f6a8885a308d3u) * 0x9e3779b97f4a7c15u;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t seed, const char *bytes, size_t size)
{
    uint64_t hash = hash_mix(seed, size), word = 0;

    if (size < sizeof(word)) {
        for (size_t i = 0; i < size; i++)
            word = word << 8 | (unsigned char)bytes[i];
        return hash_mix(hash, word);
    }
    for (size_t i = 0; i + sizeof(word) < size; i += sizeof(word)) {
        memcpy(&word, bytes + i, sizeof(word));
        hash = hash_mix(hash, word);
    }
    memcpy(&word, bytes + size - sizeof(word), sizeof(word));
    return hash_mix(hash, word);
}

static inline uint64_t hash_text(uint64_t seed, const char *text)
{
    return hash_bytes(seed, text, strlen(text));
}
