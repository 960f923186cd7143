/* Each skip_ function returns what follows its token, or NULL; and passes NULL on. */
#include "output/flat_json.h"

#include "base/text.h"

static const char *skip_spaces(const char *at)
{
    while (at && *at == ' ')
        at++;
    return at;
}

static const char *skip_sign(const char *at, char sign)
{
    at = skip_spaces(at);
    return at && *at == sign ? skip_spaces(at + 1) : NULL;
}

static const char *skip_digits(const char *at)
{
    const char *start = at;

    while (at && *at >= '0' && *at <= '9')
        at++;
    return at == start ? NULL : at;
}

static const char *skip_number(const char *at)
{
    at += *at == '-';
    at = *at == '0' ? at + 1 : skip_digits(at);
    if (at && *at == '.')
        at = skip_digits(at + 1);
    if (at && (*at == 'e' || *at == 'E'))
        at = skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static const char *skip_character(const char *at)
{
    if (*at == '\\' && at[1] == 'u')
        return strspn(at + 2, "0123456789abcdefABCDEF") >= 4 ? at + 6 : NULL;
    if (*at == '\\')
        return at[1] && strchr("\"\\/bfnrt", at[1]) ? at + 2 : NULL;
    if ((unsigned char)*at < 0x80)
        return *at >= ' ' ? at + 1 : NULL;

    size_t size = text_character_size(at, strnlen(at, 4));
    return size ? at + size : NULL;
}

static const char *skip_string(const char *at)
{
    if (!at || *at++ != '"')
        return NULL;
    while (at && *at != '"')
        at = skip_character(at);
    return at ? at + 1 : NULL;
}

static const char *skip_value(const char *at)
{
    if (!at || *at == '"')
        return skip_string(at);
    if (*at < 'a')
        return skip_number(at);
    return text_after(at, "null") ?: text_after(at, "true") ?: text_after(at, "false");
}

bool flat_json_is_valid(const char *text)
{
    const char *at = skip_sign(text, '{'), *next = at && *at != '}' ? at : NULL;

    while (next) {
        at = skip_value(skip_sign(skip_string(next), ':'));
        next = skip_sign(at, ',');
    }
    at = skip_sign(at, '}');
    return at && !*at;
}
