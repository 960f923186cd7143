#include "scan.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH_MAX 16
#define WORD_MAX 64

static bool take_value(struct datum *rest, struct datum *ret, int depth);

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

static const char *skip(const char *at, const char *end, const char *set)
{
    while (at < end && is_one_of(*at, set))
        at++;
    return at;
}

/* The next character that is no blank; NUL at the end. */
static char peek(struct datum *rest)
{
    while (rest->at < rest->end && (unsigned char)*rest->at <= ' ' && isspace(*rest->at))
        rest->at++;
    return rest->at < rest->end ? *rest->at : '\0';
}

static bool take(struct datum *rest, char character)
{
    bool is_there = peek(rest) == character;

    rest->at += is_there;
    return is_there;
}

static char quote_of(enum syntax syntax)
{
    return syntax == SYNTAX_CARET ? '^' : '"';
}

/* With no escapes, only what follows a quote tells whether it ends the string. */
static bool can_follow_text(const char *at, const char *end, char quote)
{
    at = skip(at, end, "}] \n");
    if (at < end && *at != ',')
        return false;
    at = skip(at + (at < end), end, " \n");
    return at == end || *at == quote || is_one_of(*at, "{[}]-0123456789");
}

static const char *find_closing_quote(const struct datum *rest, bool is_key)
{
    char quote = quote_of(rest->syntax);
    bool is_json = rest->syntax == SYNTAX_JSON;

    for (const char *at = rest->at; at < rest->end; at++)
        if (is_json && *at == '\\' && at + 1 < rest->end)
            at++;
        else if (*at == quote && (is_json || is_key || can_follow_text(at + 1, rest->end, quote)))
            return at;
    return NULL;
}

static bool take_text(struct datum *rest, struct datum *ret, bool is_key)
{
    const char *end = take(rest, quote_of(rest->syntax)) ? find_closing_quote(rest, is_key) : NULL;

    if (!end)
        return false;
    *ret = (struct datum){ DATUM_TEXT, rest->syntax, rest->at, end };
    rest->at = end + 1;
    return true;
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '-' || character == '+' ||
           character == '.';
}

static bool take_word(struct datum *rest, struct datum *ret)
{
    const char *start = rest->at;

    while (rest->at < rest->end && is_word_character(*rest->at))
        rest->at++;
    *ret = (struct datum){ DATUM_WORD, rest->syntax, start, rest->at };
    return rest->at > start;
}

static bool take_item(struct datum *rest, enum datum_kind parent, struct datum *key,
                      struct datum *item, int depth)
{
    if (parent == DATUM_OBJECT && !(take_text(rest, key, true) && take(rest, ':')))
        return false;
    return take_value(rest, item, depth);
}

/* Up to `closer`, which is left. */
static bool take_items(struct datum *rest, enum datum_kind kind, char closer, struct datum *ret,
                       int depth)
{
    struct datum key, item;

    *ret = (struct datum){ kind, rest->syntax, rest->at };
    for (bool has_more = peek(rest) != closer; has_more;) {
        if (depth == DEPTH_MAX || !take_item(rest, kind, &key, &item, depth + 1))
            return false;
        has_more = take(rest, ',') && (rest->syntax == SYNTAX_JSON || peek(rest) != closer);
    }
    ret->end = rest->at;
    return true;
}

static bool take_value(struct datum *rest, struct datum *ret, int depth)
{
    if (take(rest, '{'))
        return take_items(rest, DATUM_OBJECT, '}', ret, depth) && take(rest, '}');
    if (take(rest, '['))
        return take_items(rest, DATUM_LIST, ']', ret, depth) && take(rest, ']');
    return peek(rest) == quote_of(rest->syntax) ? take_text(rest, ret, false)
                                                : take_word(rest, ret);
}

bool scan_object(const char *text, size_t size, enum syntax syntax, struct datum *ret)
{
    struct datum rest = { DATUM_NONE, syntax, text, text + size };
    bool has_braces = peek(&rest) == '{' || syntax == SYNTAX_JSON;
    bool is_whole =
        has_braces ? take_value(&rest, ret, 0) : take_items(&rest, DATUM_OBJECT, '\0', ret, 0);

    return is_whole && ret->kind == DATUM_OBJECT && !peek(&rest) && rest.at == rest.end;
}

bool scan_next(struct datum *rest, struct datum *key, struct datum *item)
{
    *key = (struct datum){ DATUM_NONE };
    if (rest->kind < DATUM_LIST || !peek(rest) || !take_item(rest, rest->kind, key, item, 0))
        return false;
    take(rest, ',');
    return true;
}

struct datum scan_field(struct datum object, const char *name)
{
    struct datum key, item, found = { DATUM_NONE };

    while (scan_next(&object, &key, &item))
        if (datum_is(key, name))
            found = item;
    return found;
}

bool datum_is(struct datum datum, const char *text)
{
    size_t size = strlen(text);

    return datum.kind != DATUM_NONE && (size_t)(datum.end - datum.at) == size &&
           memcmp(datum.at, text, size) == 0;
}

bool datum_integer(struct datum datum, int64_t *ret)
{
    char word[WORD_MAX], *end;

    if (datum.kind != DATUM_WORD || !datum_copy(datum, word, sizeof(word)))
        return false;
    errno = 0;
    *ret = datum_is(datum, "true") + strtoll(word, &end, 10);
    return (!*end && !errno) || datum_is(datum, "true") || datum_is(datum, "false");
}

bool datum_number(struct datum datum, double *ret)
{
    char word[WORD_MAX], *end;

    if (datum.kind != DATUM_WORD || !datum_copy(datum, word, sizeof(word)))
        return false;
    *ret = strtod(word, &end);
    return !*end && isfinite(*ret);
}

/* The \uXXXX at the start, or -1. */
static long take_code_unit(struct datum *rest)
{
    char digits[5] = "";

    if (rest->end - rest->at < 6 || memcmp(rest->at, "\\u", 2) != 0)
        return -1;
    memcpy(digits, rest->at + 2, 4);
    if (strspn(digits, "0123456789abcdefABCDEF") != 4)
        return -1;
    rest->at += 6;
    return strtol(digits, NULL, 16);
}

static size_t encode_utf8(long code, char out[static 4])
{
    static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
    size_t more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    for (size_t i = more; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(leads[more] | code);
    return more + 1;
}

static size_t take_escape(struct datum *rest, char out[static 4])
{
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    long code = take_code_unit(rest);

    if (code >> 10 == 0xd800 >> 10) {
        long low = take_code_unit(rest);

        code = low >> 10 == 0xdc00 >> 10 ? 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff) : '?';
    }
    if (code >= 0)
        return encode_utf8(code ?: '?', out);

    char letter = rest->at[1];
    rest->at += 2;
    out[0] = is_one_of(letter, letters) ? meanings[strchr(letters, letter) - letters] : letter;
    return 1;
}

bool datum_copy(struct datum datum, char *buffer, size_t size)
{
    bool has_characters = datum.kind == DATUM_WORD || datum.kind == DATUM_TEXT;
    size_t used = 0;

    buffer[0] = '\0';
    while (has_characters && datum.at < datum.end) {
        char piece[4] = { *datum.at };
        size_t piece_size = 1;

        if (datum.syntax == SYNTAX_JSON && *datum.at == '\\' && datum.at + 1 < datum.end)
            piece_size = take_escape(&datum, piece);
        else
            datum.at++;
        if (used + piece_size >= size)
            return false;
        for (size_t i = 0; i < piece_size; i++)
            buffer[used++] = piece[i];
        buffer[used] = '\0';
    }
    return true;
}
