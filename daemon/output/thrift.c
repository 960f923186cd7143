#include "output/thrift.h"

#include <string.h>

#include "session/token_log.h"

#define SHORT_LIST_MAX 14

void bytes_add(struct bytes *bytes, const void *data, size_t size)
{
    bytes->has_failed |= !vector_reserve(bytes, size);
    if (bytes->has_failed || size == 0)
        return;
    memcpy(bytes->items + bytes->count, data, size);
    bytes->count += size;
}

void bytes_append(struct bytes *bytes, const struct bytes *more)
{
    bytes->has_failed |= more->has_failed;
    bytes_add(bytes, more->items, more->count);
}

void bytes_varint(struct bytes *bytes, uint64_t value)
{
    uint8_t encoded[10];

    bytes_add(bytes, encoded, varint_put(encoded, value) - encoded);
}

static void begin_field(struct thrift *thrift, int id, enum thrift_type type)
{
    if (id == 0)
        return;
    bytes_little(thrift->out, (id - thrift->last_id) << 4 | type, 1);
    thrift->last_id = id;
}

void thrift_i32(struct thrift *thrift, int id, int32_t value)
{
    begin_field(thrift, id, THRIFT_I32);
    bytes_varint(thrift->out, zigzag_difference(value, 0));
}

void thrift_i64(struct thrift *thrift, int id, int64_t value)
{
    begin_field(thrift, id, THRIFT_I64);
    bytes_varint(thrift->out, zigzag_difference(value, 0));
}

void thrift_binary(struct thrift *thrift, int id, const void *data, size_t size)
{
    begin_field(thrift, id, THRIFT_BINARY);
    bytes_varint(thrift->out, size);
    bytes_add(thrift->out, data, size);
}

void thrift_text(struct thrift *thrift, int id, const char *text)
{
    thrift_binary(thrift, id, text, strlen(text));
}

void thrift_list(struct thrift *thrift, int id, enum thrift_type type, size_t count)
{
    begin_field(thrift, id, THRIFT_LIST);
    bytes_little(thrift->out, (count > SHORT_LIST_MAX ? 0xf : count) << 4 | type, 1);
    if (count > SHORT_LIST_MAX)
        bytes_varint(thrift->out, count);
}

struct thrift thrift_begin(struct thrift *parent, int id)
{
    begin_field(parent, id, THRIFT_STRUCT);
    return (struct thrift){ parent->out };
}

void thrift_end(struct thrift *thrift)
{
    bytes_little(thrift->out, 0, 1);
}
