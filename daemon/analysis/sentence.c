#include "analysis/sentence.h"

#include <string.h>

#include "base/json.h"
#include "base/language/pattern.h"
#include "base/text.h"

#define SENTENCE_SIZE 1024

/* What the first `size` bytes of the format give. */
static size_t print_start(char text[static SENTENCE_SIZE], const char *format, size_t size,
                          va_list arguments)
{
    char start[SENTENCE_SIZE];
    va_list copy;

    snprintf(start, sizeof(start), "%.*s", (int)size, format);
    va_copy(copy, arguments);
    text_vprint(text, SENTENCE_SIZE, start, copy);
    va_end(copy);
    return strlen(text);
}

/* The parts of a sentence that SQL or other code has finished. NULL if they are not known. */
static json_t *recognise(const char *text)
{
    struct strview sentence = strview_of(text);
    struct pattern_match match;

    sentence.size -= strview_ends(sentence, ".");
    if (!pattern_find(&match, catalogue_phrases, sentence))
        return NULL;

    json_auto_t *values = json_array();
    for (size_t i = 0; i < match.count; i++)
        if (json_array_append_new(values,
                                  json_stringn(match.values[i].bytes, match.values[i].size)))
            return NULL;

    AUTO_FREE char *template = pattern_fill(match.entry, "{}", "{}");
    return json_pack("{s:s, s:s+, s:O}", "text", text, "template", template, text + sentence.size,
                     "values", values);
}

/* A value is what its conversion adds to the text, so its type need not be known here. */
json_t *sentence_vnew(const char *format, va_list arguments)
{
    char text[SENTENCE_SIZE], template[SENTENCE_SIZE], *end = template;
    json_auto_t *values = json_array();

    for (size_t i = 0; format[i] && end + 2 < template + SENTENCE_SIZE; i++) {
        if (format[i] != '%' || format[i + 1] == '%') {
            *end++ = format[i];
            i += format[i] == '%';
            continue;
        }

        size_t before = print_start(text, format, i, arguments);
        i += strcspn(format + i, "cdefgiopsuxEFGX");

        size_t after = print_start(text, format, i + 1, arguments);
        if (json_array_append_new(values, json_text_or_null(after > before ? text + before : "")))
            return NULL;
        end = mempcpy(end, "{}", 2);
    }
    *end = '\0';
    print_start(text, format, strlen(format), arguments);
    return (text_equal(format, "%s") ? recognise(text) : NULL)
               ?: json_pack("{s:o, s:s, s:O}", "text", json_text_or_null(text), "template",
                            template, "values", values);
}

json_t *sentence_new(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_t *sentence = sentence_vnew(format, arguments);
    va_end(arguments);
    return sentence;
}

int sentences_set(json_t *object, const char *key, const json_t *sentences)
{
    json_auto_t *parts = json_array();
    AUTO_FREE char *whole = strdup(""), *parts_key = text_format("%s_parts", key);
    const json_t *sentence;
    size_t i;

    json_array_foreach (sentences, i, sentence) {
        AUTO_FREE char *before = TAKE(whole);

        if (!before || json_array_append_new(
                           parts, json_pack("{s:O, s:O}", "template", json_at(sentence, "template"),
                                            "values", json_at(sentence, "values"))))
            return -1;
        whole = text_format("%s%s%s", before, i ? " " : "",
                            json_string_value(json_at(sentence, "text")));
    }
    if (!sentences)
        return -1;
    return json_object_set_new(object, key, json_string(whole)) |
           json_object_set(object, parts_key, parts);
}
