#include "base/parse/strview.h"

#include <math.h>

#include "base/text.h"

#define EXPONENT_MAX 9999

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
    bool is_negative;
};

bool strview_ends(struct strview view, const char *text)
{
    size_t size = strlen(text);

    return view.size >= size &&
           strview_is((struct strview){ view.bytes + view.size - size, size }, text);
}

bool strview_holds(struct strview view, const char *text)
{
    return view.bytes && memmem(view.bytes, view.size, text, strlen(text));
}

bool strview_is_among(struct strview view, const char *const *texts)
{
    while (*texts && !strview_is(view, *texts))
        texts++;
    return *texts;
}

struct strview strview_split(struct strview *view, char separator)
{
    const char *found = view->size ? memchr(view->bytes, separator, view->size) : NULL;
    struct strview head = { view->bytes, found ? (size_t)(found - view->bytes) : view->size };

    *view = found ? (struct strview){ found + 1, view->size - head.size - 1 } : strview_of(NULL);
    return head;
}

static bool is_padding(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n' || byte == '"';
}

struct strview strview_trim(struct strview view)
{
    while (view.size && is_padding(view.bytes[view.size - 1]))
        view.size--;
    for (; view.size && is_padding(*view.bytes); view.size--)
        view.bytes++;
    return view.size && !strview_is(view, "N/A") ? view : strview_of(NULL);
}

const char *strview_copy(struct strview view, char *buffer, size_t capacity)
{
    return text_copy_to(buffer, capacity, view.bytes, view.size)[0] ? buffer : NULL;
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

static bool parse(struct strview view, struct decimal *ret)
{
    if (view.size == 0 || view.size > EXPONENT_MAX)
        return false;

    const char *at = view.bytes, *end = at + view.size;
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

int64_t strview_fixed(struct strview view, int decimals)
{
    struct decimal number;
    bool rounds_up = false;

    if (!parse(view, &number))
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

int64_t strview_index(struct strview view)
{
    int64_t value = strview_fixed(view, 0);

    return value >= 0 && value <= INT32_MAX ? value : INT64_MIN;
}

double strview_real(struct strview view)
{
    struct decimal number;

    if (!parse(view, &number))
        return NAN;

    double value = number.exponent < 0 ? (double)number.digits / pow(10, -number.exponent)
                                       : (double)number.digits * pow(10, number.exponent);
    return !isfinite(value) ? NAN : number.is_negative ? -value : value;
}
