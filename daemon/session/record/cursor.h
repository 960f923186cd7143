/* Walks the lists and texts at the end of a record, never past it. */
#pragma once

#include "session/record/lifecycle.h"

/* A record's variable part. */
struct cursor {
    const char *at, *end;
};

static inline struct cursor cursor_after(const struct record *record, size_t fixed_size)
{
    return (struct cursor){ (const char *)record + fixed_size,
                            (const char *)record + record_size(record) };
}

/* NULL if fewer bytes are left. */
static inline const void *take(struct cursor *cursor, uint64_t size)
{
    const char *taken = cursor->at;

    if (size > (uint64_t)(cursor->end - cursor->at))
        return NULL;
    cursor->at += size;
    return taken;
}

static inline const char *take_id(struct cursor *cursor, uint32_t size)
{
    return size <= RECORD_ID_MAX ? take(cursor, record_pad(size, 4)) : NULL;
}

static inline const struct record_output *take_output(struct cursor *cursor,
                                                      struct request_ref *ref)
{
    const struct record_output *output = take(cursor, sizeof(*output));

    if (!output)
        return NULL;
    ref->id_size = output->id_size;
    ref->id = take_id(cursor, output->id_size);
    return ref->id ? output : NULL;
}

static inline const struct record_member *take_member(struct cursor *cursor,
                                                      struct request_ref *ref)
{
    const struct record_member *member = take(cursor, sizeof(*member));

    if (!member)
        return NULL;
    ref->id_size = member->id_size;
    ref->id = take_id(cursor, member->id_size);
    return ref->id ? member : NULL;
}

/* What follows the members is padding, unless it is long enough for more. */
static inline enum hold take_hold(struct cursor *rest)
{
    take(rest, (uint64_t)(rest->end - rest->at) % RECORD_ALIGN);

    const struct record_batch_hold *hold = take(rest, sizeof(*hold));
    return hold && hold->held_by < HOLD_COUNT ? hold->held_by : HOLD_UNKNOWN;
}
