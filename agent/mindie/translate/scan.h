/* Reads JSON, and MindIE's two approximations of it, in place. Nothing is allocated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum syntax {
    SYNTAX_JSON,
    SYNTAX_UNESCAPED, /* the C++ client's: a string may hold anything, a bare quote too */
    SYNTAX_CARET,     /* the same, with ^ for the quote */
};

enum datum_kind {
    DATUM_NONE,
    DATUM_WORD, /* a number, true, false or null */
    DATUM_TEXT,
    DATUM_LIST,
    DATUM_OBJECT,
};

/* A value, without its quotes or brackets. */
struct datum {
    enum datum_kind kind;
    enum syntax syntax;
    const char *at, *end;
};

/* False unless the whole text is one well-formed object. But for JSON, it may lack its braces. */
bool scan_object(const char *text, size_t size, enum syntax syntax, struct datum *ret);

/* Takes the first item off a list or an object. False at the end. An object's item has a `key`. */
bool scan_next(struct datum *rest, struct datum *key, struct datum *item);

/* The last field of that name, or DATUM_NONE. */
struct datum scan_field(struct datum object, const char *name);

bool datum_is(struct datum datum, const char *text);

/* true is 1, and false 0. */
bool datum_integer(struct datum datum, int64_t *ret);
bool datum_number(struct datum datum, double *ret);

/* Unescaped and terminated. False if it had to be cut; a list or an object gives "". */
bool datum_copy(struct datum datum, char *buffer, size_t size);
