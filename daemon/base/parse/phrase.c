#include "base/parse/phrase.h"
#include "base/text.h"

#include <math.h>

#define EXPONENT_MAX 9999

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
    bool is_negative;
};

bool phrase_ends(struct phrase phrase, const char *text)
{
    size_t size = strlen(text);

    return phrase.size >= size &&
           phrase_is((struct phrase){ phrase.bytes + phrase.size - size, size }, text);
}

bool phrase_holds(struct phrase phrase, const char *text)
{
    return phrase.bytes && memmem(phrase.bytes, phrase.size, text, strlen(text));
}

bool phrase_is_among(struct phrase phrase, const char *const *texts)
{
    while (*texts && !phrase_is(phrase, *texts))
        texts++;
    return *texts;
}

struct phrase phrase_split(struct phrase *phrase, char separator)
{
    const char *found = phrase->size ? memchr(phrase->bytes, separator, phrase->size) : NULL;
    struct phrase head = { phrase->bytes, found ? (size_t)(found - phrase->bytes) : phrase->size };

    *phrase = found ? (struct phrase){ found + 1, phrase->size - head.size - 1 } : phrase_of(NULL);
    return head;
}

static bool is_padding(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n' || byte == '"';
}

struct phrase phrase_trim(struct phrase phrase)
{
    while (phrase.size && is_padding(phrase.bytes[phrase.size - 1]))
        phrase.size--;
    for (; phrase.size && is_padding(*phrase.bytes); phrase.size--)
        phrase.bytes++;
    return phrase.size && !phrase_is(phrase, "N/A") ? phrase : phrase_of(NULL);
}

const char *phrase_copy(struct phrase phrase, char *buffer, size_t capacity)
{
    return text_copy_to(buffer, capacity, phrase.bytes, phrase.size)[0] ? buffer : NULL;
}

static bool parse_exponent(const char *at, const char *end, int *exponent)
{
    int sign = at < end && *at == '-' ? -1 : 1, value = 0;

    at += at < end && (*at == '-' || *at == '+');
    if (at == end)
        return false;
    for (; at < end && *at >= '0' && *at <= '9' && value <= EXPONENT_MAX; at++)
        value = value * 10 + (*at - '0');
    *exponent += sign * value;
    return at == end;
}

static bool parse(struct phrase phrase, struct decimal *ret)
{
    if (phrase.size == 0 || phrase.size > EXPONENT_MAX)
        return false;

    const char *at = phrase.bytes, *end = at + phrase.size;
    struct decimal number = { .is_negative = *at == '-' };
    bool has_digits = false, is_fraction = false;

    for (at += *at == '-' || *at == '+'; at < end; at++) {
        if (*at == '.' && !is_fraction) {
            is_fraction = true;
            continue;
        }
        if (*at < '0' || *at > '9')
            break;
        has_digits = true;
        if (number.digits <= (UINT64_MAX - 9) / 10) {
            number.digits = number.digits * 10 + (*at - '0');
            number.exponent -= is_fraction;
        } else {
            number.exponent += !is_fraction;
        }
    }
    *ret = number;
    return has_digits &&
           (at == end || ((*at | 0x20) == 'e' && parse_exponent(at + 1, end, &ret->exponent)));
}

int64_t phrase_fixed(struct phrase phrase, int decimals)
{
    struct decimal number;
    bool rounds_up = false;

    if (!parse(phrase, &number))
        return INT64_MIN;

    int shift = number.exponent + decimals;
    for (; shift > 0 && number.digits; shift--)
        if (__builtin_mul_overflow(number.digits, 10, &number.digits))
            return INT64_MIN;
    for (; shift < 0 && (number.digits || rounds_up); shift++) {
        rounds_up = number.digits % 10 >= 5;
        number.digits /= 10;
    }
    number.digits += rounds_up;
    if (number.digits > INT64_MAX)
        return INT64_MIN;
    return number.is_negative ? -(int64_t)number.digits : (int64_t)number.digits;
}

int64_t phrase_index(struct phrase phrase)
{
    int64_t value = phrase_fixed(phrase, 0);

    return value >= 0 && value <= INT32_MAX ? value : INT64_MIN;
}

double phrase_real(struct phrase phrase)
{
    struct decimal number;

    if (!parse(phrase, &number))
        return NAN;

    double value = number.exponent < 0 ? (double)number.digits / pow(10, -number.exponent)
                                       : (double)number.digits * pow(10, number.exponent);
    return !isfinite(value) ? NAN : number.is_negative ? -value : value;
}
