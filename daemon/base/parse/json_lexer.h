/*
 * Turns JSON into tokens on a thread of its own. Parsing is half of an import's work, so the caller
 * stores what one piece held while the next one is parsed.
 */
#pragma once

#include "base/parse/strview.h"
#include "base/vector.h"

enum json_token_type {
    JSON_TOKEN_VALUE, /* a string or a number, as text */
    JSON_TOKEN_KEY,
    JSON_TOKEN_OPEN, /* an object or an array */
    JSON_TOKEN_CLOSE,
};

/* Its text follows it. */
struct __attribute__((packed)) json_token {
    uint32_t type : 2, size : 30;
};

/* Those that end in one piece. */
struct json_tokens {
    VECTOR(char) bytes;
    size_t consumed; /* of the piece */
    bool is_damaged, lacks_memory;
};

struct json_lexer;

struct json_lexer *json_lexer_new(void);
void json_lexer_free(struct json_lexer *lexer);
DEFINE_AUTO(json_lexer)

/* Begins on a copy of `piece`, and returns the tokens of the one before, until the next call. */
const struct json_tokens *json_lexer_exchange(struct json_lexer *lexer, struct strview piece);
