/* Bytes in memory, and Thrift's compact protocol, in which Parquet describes itself. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "base/vector.h"

/* All zeroes is an empty one. A lack of memory sticks. */
struct bytes {
    uint8_t *items;
    size_t count, capacity;
    bool has_failed;
};

void bytes_add(struct bytes *bytes, const void *data, size_t size);
void bytes_append(struct bytes *bytes, const struct bytes *more);
void bytes_varint(struct bytes *bytes, uint64_t value);

/* The lowest `size` bytes, lowest first. */
static inline void bytes_little(struct bytes *bytes, uint64_t value, size_t size)
{
    bytes->has_failed |= !vector_reserve(bytes, size);
    if (bytes->has_failed)
        return;
    memcpy(bytes->items + bytes->count, &(uint64_t){ htole64(value) }, size);
    bytes->count += size;
}

enum thrift_type {
    THRIFT_I32 = 5,
    THRIFT_I64 = 6,
    THRIFT_BINARY = 8,
    THRIFT_LIST = 9,
    THRIFT_STRUCT = 12,
};

/* One struct. Its fields' ids must ascend, by at most 15; 0 stands for an element of a list. */
struct thrift {
    struct bytes *out;
    int last_id;
};

void thrift_i32(struct thrift *thrift, int id, int32_t value);
void thrift_i64(struct thrift *thrift, int id, int64_t value);
void thrift_binary(struct thrift *thrift, int id, const void *data, size_t size);
void thrift_text(struct thrift *thrift, int id, const char *text);
/* The elements follow. */
void thrift_list(struct thrift *thrift, int id, enum thrift_type type, size_t count);
struct thrift thrift_begin(struct thrift *parent, int id);
void thrift_end(struct thrift *thrift);
