#include "base/parse/json_walk.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/parse/input.h"
#include "base/parse/json_lexer.h"

#define KEY_SIZE 512

struct walk {
    const struct json_visitor *visitor;
    void *context;
    struct json_place place;
    bool has_begun;
    int64_t offset;
    size_t standstill; /* bytes since the last token, which the parser may be holding */
    char keys[JSON_KEYS_MAX][KEY_SIZE];
};

static void take_token(struct walk *walk, enum json_token_type type, struct strview text)
{
    struct json_place *place = &walk->place;

    switch (type) {
    case JSON_TOKEN_VALUE:
        if (place->depth <= JSON_KEYS_MAX)
            walk->visitor->take(walk->context, place, text);
        break;
    case JSON_TOKEN_KEY:
        if (place->depth - 1 < JSON_KEYS_MAX)
            place->keys[place->depth - 1] =
                (struct strview){ text.bytes, MIN(text.size, KEY_SIZE) };
        break;
    case JSON_TOKEN_OPEN:
        walk->has_begun = true;
        if (place->depth < JSON_KEYS_MAX)
            place->keys[place->depth] = (struct strview){ 0 };
        place->depth++;
        break;
    case JSON_TOKEN_CLOSE:
        if (--place->depth <= JSON_KEYS_MAX && walk->visitor->close)
            walk->visitor->close(walk->context, place);
        break;
    }
}

/* Keys point into the tokens, which are about to go. */
static void keep_keys(struct walk *walk)
{
    for (size_t level = 0; level < JSON_KEYS_MAX; level++) {
        struct strview *key = &walk->place.keys[level];

        if (key->bytes)
            key->bytes = memmove(walk->keys[level], key->bytes, key->size);
    }
}

/* 1 to go on; 0 where the input stops being JSON. */
static int take_tokens(struct walk *walk, const struct json_tokens *tokens, struct error *error)
{
    const char *bytes = tokens->bytes.items;
    struct json_token token;

    if (tokens->lacks_memory)
        return error_no_memory(error);
    for (size_t at = 0; at < tokens->bytes.count; at += sizeof(token) + token.size) {
        memcpy(&token, bytes + at, sizeof(token));
        take_token(walk, token.type, (struct strview){ bytes + at + sizeof(token), token.size });
    }
    keep_keys(walk);
    if (walk->visitor->keep)
        walk->visitor->keep(walk->context);
    walk->offset += (int64_t)tokens->consumed;
    walk->standstill = tokens->bytes.count ? 0 : walk->standstill + tokens->consumed;
    return !tokens->is_damaged && walk->standstill <= INPUT_ITEM_MAX;
}

/* 1 at the end of the input; 0 where it stops being JSON. */
static int feed(struct walk *walk, struct input *input, struct error *error)
{
    AUTO(json_lexer) lexer = json_lexer_new();
    struct strview piece;
    int r;

    if (!lexer)
        return error_no_memory(error);
    while ((r = input_next(input, &piece, error)) > 0)
        if ((r = take_tokens(walk, json_lexer_exchange(lexer, piece), error)) <= 0)
            return r;
    return r ?: take_tokens(walk, json_lexer_exchange(lexer, strview_of("")), error);
}

int json_walk(struct input_observer *observer, const char *path, const struct json_visitor *visitor,
              void *context, struct error *error)
{
    struct walk walk = { visitor, context };
    AUTO(input) input = NULL;

    int r = input_open(&input, observer, path, error) ?: feed(&walk, input, error);
    if (r < 0)
        return r;
    if (r == 0 && !walk.has_begun)
        return error_bad_file(error, "%s is not JSON", path);
    if (r == 0 || !walk.has_begun || walk.place.depth > 0)
        input_warn(observer, r == 0 ? "damaged_file" : "truncated_file",
                   "%s is %s after %" PRId64 " bytes; what is whole before that was imported", path,
                   r == 0 ? "damaged" : "cut off", walk.offset);
    return 0;
}
