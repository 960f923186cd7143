#include "analysis/efficiency/model_facts.h"

#include <math.h>

#include "base/text.h"

#define COUNT_MAX (1 << 24) /* keeps every product finite, and every loop over layers short */
#define KEY_SIZE 64

void model_refuse(struct model_facts *facts, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!facts->reason[0])
        text_vprint(facts->reason, sizeof(facts->reason), format, arguments);
    va_end(arguments);
}

static const char *find(const struct model_facts *facts, const char *prefix, const char *keys)
{
    char key[KEY_SIZE];

    for (size_t size; *keys; keys += size + (keys[size] == ' ')) {
        size = strcspn(keys, " ");
        snprintf(key, sizeof(key), "%s%.*s", prefix, (int)size, keys);

        const char *text = json_string_value(json_object_get(facts->values, key));
        if (text && text[0] && !text_equal(text, "null") && !text_equal(text, "None"))
            return text;
    }
    return NULL;
}

const char *model_text(const struct model_facts *facts, const char *keys)
{
    return find(facts, "", keys);
}

bool model_flag(const struct model_facts *facts, const char *key, bool fallback)
{
    const char *text = model_text(facts, key);

    return text ? strcasecmp(text, "true") == 0 || text_equal(text, "1") : fallback;
}

static double read_number(struct model_facts *facts, const char *keys, double fallback, long least)
{
    const char *text = model_text(facts, keys);
    int key_size = (int)strcspn(keys, " ");
    char *end;

    if (!text && isnan(fallback))
        model_refuse(facts, "the engine did not state model.%.*s", key_size, keys);
    if (!text)
        return isnan(fallback) ? 1 : fallback;

    long number = strtol(text, &end, 10);
    if (end != text && !*end && number >= least && number <= COUNT_MAX)
        return (double)number;
    model_refuse(facts, "model.%.*s is \"%.20s\", and must be a whole number from %ld to %d",
                 key_size, keys, text, least, COUNT_MAX);
    return 1;
}

double model_count(struct model_facts *facts, const char *keys, double fallback)
{
    return read_number(facts, keys, fallback, 0);
}

double model_size(struct model_facts *facts, const char *keys, double fallback)
{
    return read_number(facts, keys, fallback, 1);
}

struct matrix_format matrix_format_of(double weight_bits, double activation_bits)
{
    return (struct matrix_format){ weight_bits / 8, activation_bits == 16  ? 1
                                                    : activation_bits == 8 ? 0.5
                                                                           : NAN };
}

/* "FLOAT", or one like "W8A8_DYNAMIC". One like "W8A8SC" is sparse, and of an unknown size. */
static bool parse_scheme(const char *scheme, double dtype_bits, struct matrix_format *ret)
{
    char *end;

    *ret = matrix_format_of(dtype_bits, dtype_bits);
    if (scheme[0] != 'W')
        return text_equal(scheme, "FLOAT");

    long weight_bits = strtol(scheme + 1, &end, 10);
    long activation_bits = *end == 'A' ? strtol(end + 1, &end, 10) : 0;
    *ret = matrix_format_of((double)weight_bits, (double)activation_bits);
    return weight_bits > 0 && weight_bits <= 32 && activation_bits > 0 && *end != 'S';
}

/* Each word is SCHEME, or SCHEME:COUNT where the layers differ. */
static struct matrix_format parse_format(struct model_facts *facts, const char *text,
                                         double dtype_bits)
{
    struct matrix_format sum = { 0 }, one;
    char word[KEY_SIZE];
    double total = 0;

    for (size_t size; *(text += strspn(text, " ")); text += size) {
        size = strcspn(text, " ");
        snprintf(word, sizeof(word), "%.*s", (int)size, text);

        char *count_text = word, *scheme = strsep(&count_text, ":");
        long count = count_text ? strtol(count_text, NULL, 10) : 1;
        if (count <= 0 || !parse_scheme(scheme, dtype_bits, &one)) {
            model_refuse(facts, "weights of the format %.32s are not covered", scheme);
            break;
        }
        sum.weight_bytes += one.weight_bytes * (double)count;
        sum.slowness += one.slowness * (double)count;
        total += (double)count;
    }
    return total ? (struct matrix_format){ sum.weight_bytes / total, sum.slowness / total }
                 : matrix_format_of(dtype_bits, dtype_bits);
}

struct matrix_format model_format(struct model_facts *facts, const char *names, double dtype_bits)
{
    const char *text = find(facts, "format.", names), *method = model_text(facts, "quantization");

    /* Quantisers leave the output layer alone unless they say otherwise. */
    if (!text && !text_equal(names, "lm_head")) {
        text = model_text(facts, "format");
        if (!text && method)
            model_refuse(facts, "the format of %.*s under the quantisation %.32s is not known",
                         (int)strcspn(names, " "), names, method);
    }
    return parse_format(facts, text ?: "FLOAT", dtype_bits);
}
