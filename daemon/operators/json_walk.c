#include "operators/json_walk.h"

#include <inttypes.h>
#include <sys/param.h>
#include <yajl/yajl_parse.h>

#include "operators/input.h"

#define KEY_SIZE 512
#define DEPTH_MAX 1000

struct walk {
    const struct json_visitor *visitor;
    void *context;
    yajl_handle parser;
    struct json_place place;
    bool has_begun, has_moved;
    char keys[JSON_KEYS_MAX][KEY_SIZE];
};

static int take_number(void *context, const char *text, size_t size)
{
    struct walk *walk = context;

    walk->has_moved = true;
    if (walk->place.depth <= JSON_KEYS_MAX)
        walk->visitor->take(walk->context, &walk->place, (struct phrase){ text, size });
    return true;
}

static int take_string(void *context, const unsigned char *text, size_t size)
{
    return take_number(context, (const char *)text, size);
}

static int take_key(void *context, const unsigned char *text, size_t size)
{
    struct walk *walk = context;
    unsigned level = walk->place.depth - 1;

    if (level < JSON_KEYS_MAX) {
        size = MIN(size, KEY_SIZE);
        walk->place.keys[level] = (struct phrase){ memcpy(walk->keys[level], text, size), size };
    }
    return true;
}

static int enter(void *context)
{
    struct walk *walk = context;

    walk->has_begun = walk->has_moved = true;
    if (walk->place.depth < JSON_KEYS_MAX)
        walk->place.keys[walk->place.depth] = (struct phrase){ 0 };
    return ++walk->place.depth < DEPTH_MAX;
}

static int leave(void *context)
{
    struct walk *walk = context;

    if (--walk->place.depth <= JSON_KEYS_MAX && walk->visitor->close)
        walk->visitor->close(walk->context, &walk->place);
    return true;
}

static const yajl_callbacks callbacks = {
    .yajl_number = take_number,
    .yajl_string = take_string,
    .yajl_map_key = take_key,
    .yajl_start_map = enter,
    .yajl_start_array = enter,
    .yajl_end_map = leave,
    .yajl_end_array = leave,
};

static void walk_clear(struct walk *walk)
{
    if (walk->parser)
        yajl_free(walk->parser);
}

/* 1 at the end of the input; 0 where it stops being JSON. */
static int feed(struct walk *walk, struct input *input, int64_t *offset, struct error *error)
{
    size_t standstill = 0;
    struct phrase piece;
    int r;

    while ((r = input_next(input, &piece, error)) > 0) {
        yajl_status status =
            yajl_parse(walk->parser, (const unsigned char *)piece.bytes, piece.size);

        *offset += (int64_t)yajl_get_bytes_consumed(walk->parser);
        standstill = walk->has_moved ? 0 : standstill + piece.size;
        walk->has_moved = false;
        if (status != yajl_status_ok || standstill > INPUT_ITEM_MAX)
            return 0;
    }
    return r ?: 1;
}

int json_walk(struct loader *loader, const char *path, const struct json_visitor *visitor,
              void *context, struct error *error)
{
    CLEANUP(walk_clear) struct walk walk = { visitor, context };
    AUTO(input) input = NULL;
    int64_t offset = 0;

    walk.parser = yajl_alloc(&callbacks, NULL, &walk);
    if (!walk.parser)
        return error_no_memory(error);
    yajl_config(walk.parser, yajl_dont_validate_strings, 1); /* what is stored is repaired */

    int r = input_open(&input, loader, path, error) ?: feed(&walk, input, &offset, error);
    if (r < 0)
        return r;
    if (r == 0 && !walk.has_begun)
        return error_bad_file(error, "%s is not JSON", path);
    if (r == 0 || !walk.has_begun || walk.place.depth > 0)
        writer_warn(loader->writer, r == 0 ? "damaged_file" : "truncated_file",
                    "%s is %s after %" PRId64 " bytes; what is whole before that was imported",
                    path, r == 0 ? "damaged" : "cut off", offset);
    return 0;
}
