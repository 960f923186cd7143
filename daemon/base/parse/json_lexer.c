#include "base/parse/json_lexer.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <yajl/yajl_parse.h>

#define DEPTH_MAX 1000

struct json_lexer {
    pthread_t thread;
    sem_t has_work, is_idle;
    bool has_thread, must_end;

    /* The thread's, from `has_work` to `is_idle`. */
    yajl_handle parser;
    VECTOR(char) piece;
    unsigned depth;
    struct json_tokens filling;

    /* The caller's. It is read for each token, so it must not share a cache line with the above. */
    char apart[128];
    struct json_tokens full;
};

static int put(struct json_lexer *lexer, enum json_token_type type, const void *text, size_t size)
{
    __auto_type bytes = &lexer->filling.bytes;
    struct json_token token = { type, size };

    if (!vector_reserve(bytes, sizeof(token) + size)) {
        lexer->filling.lacks_memory = true;
        return false;
    }
    memcpy(mempcpy(bytes->items + bytes->count, &token, sizeof(token)), text, size);
    bytes->count += sizeof(token) + size;
    return true;
}

static int put_number(void *lexer, const char *text, size_t size)
{
    return put(lexer, JSON_TOKEN_VALUE, text, size);
}

static int put_string(void *lexer, const unsigned char *text, size_t size)
{
    return put(lexer, JSON_TOKEN_VALUE, text, size);
}

static int put_key(void *lexer, const unsigned char *text, size_t size)
{
    return put(lexer, JSON_TOKEN_KEY, text, size);
}

static int put_open(void *context)
{
    struct json_lexer *lexer = context;

    return put(lexer, JSON_TOKEN_OPEN, "", 0) && ++lexer->depth < DEPTH_MAX;
}

static int put_close(void *context)
{
    struct json_lexer *lexer = context;

    lexer->depth--;
    return put(lexer, JSON_TOKEN_CLOSE, "", 0);
}

static const yajl_callbacks callbacks = {
    .yajl_number = put_number,
    .yajl_string = put_string,
    .yajl_map_key = put_key,
    .yajl_start_map = put_open,
    .yajl_start_array = put_open,
    .yajl_end_map = put_close,
    .yajl_end_array = put_close,
};

static void parse_piece(struct json_lexer *lexer)
{
    const unsigned char *bytes = (const unsigned char *)lexer->piece.items;

    if (lexer->piece.count == 0)
        return;
    lexer->filling.is_damaged =
        yajl_parse(lexer->parser, bytes, lexer->piece.count) != yajl_status_ok;
    lexer->filling.consumed = yajl_get_bytes_consumed(lexer->parser);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) < 0 && errno == EINTR)
        continue;
}

static void *work(void *context)
{
    struct json_lexer *lexer = context;

    for (await(&lexer->has_work); !lexer->must_end; await(&lexer->has_work)) {
        parse_piece(lexer);
        sem_post(&lexer->is_idle);
    }
    return NULL;
}

struct json_lexer *json_lexer_new(void)
{
    AUTO(json_lexer) lexer = calloc(1, sizeof(*lexer));

    if (!lexer)
        return NULL;
    sem_init(&lexer->has_work, 0, 0);
    sem_init(&lexer->is_idle, 0, 1);
    lexer->parser = yajl_alloc(&callbacks, NULL, lexer);
    if (!lexer->parser)
        return NULL;
    yajl_config(lexer->parser, yajl_dont_validate_strings, 1); /* what is stored is repaired */
    lexer->has_thread = pthread_create(&lexer->thread, NULL, work, lexer) == 0;
    return lexer->has_thread ? TAKE(lexer) : NULL;
}

void json_lexer_free(struct json_lexer *lexer)
{
    if (!lexer)
        return;
    if (lexer->has_thread) {
        await(&lexer->is_idle);
        lexer->must_end = true;
        sem_post(&lexer->has_work);
        pthread_join(lexer->thread, NULL);
    }
    if (lexer->parser)
        yajl_free(lexer->parser);
    sem_destroy(&lexer->has_work);
    sem_destroy(&lexer->is_idle);
    vector_clear(&lexer->piece);
    vector_clear(&lexer->filling.bytes);
    vector_clear(&lexer->full.bytes);
    free(lexer);
}

const struct json_tokens *json_lexer_exchange(struct json_lexer *lexer, struct strview piece)
{
    struct json_tokens spent = { { lexer->full.bytes.items, 0, lexer->full.bytes.capacity } };

    await(&lexer->is_idle);
    lexer->full = lexer->filling;
    lexer->filling = spent;

    lexer->piece.count = 0;
    if (!vector_reserve(&lexer->piece, piece.size + 1))
        lexer->full.lacks_memory = true;
    else
        memcpy(lexer->piece.items, piece.bytes, lexer->piece.count = piece.size);
    sem_post(&lexer->has_work);
    return &lexer->full;
}
