#include "base/language/translate.h"

#include <ctype.h>

#include "base/language/pattern.h"
#include "base/vector.h"

#define DEPTH_MAX 24 /* of values within values */
#define FULL_STOP "。"

struct output {
    VECTOR(char) text;
    bool is_out_of_memory;
};

static bool is_han(char first_byte)
{
    return (unsigned char)first_byte >= 0xe4 && (unsigned char)first_byte <= 0xe9;
}

/* Chinese sets Latin words and numbers off by a space. */
static bool needs_space(const struct output *output, char next)
{
    const char *text = output->text.items;
    size_t size = output->text.count;

    return (size >= 3 && is_han(text[size - 3]) && isgraph((unsigned char)next)) ||
           (size >= 1 && isgraph((unsigned char)text[size - 1]) && is_han(next));
}

static void put(struct output *output, struct strview piece)
{
    if (piece.size == 0)
        return;
    if (!vector_reserve(&output->text, piece.size + 1)) {
        output->is_out_of_memory = true;
        return;
    }
    if (needs_space(output, piece.bytes[0]))
        output->text.items[output->text.count++] = ' ';
    memcpy(output->text.items + output->text.count, piece.bytes, piece.size);
    output->text.count += piece.size;
}

static bool put_phrase(struct output *output, struct strview phrase, int depth);

/* Whether all the values that are English in their turn were known. A name or a number is. */
static bool put_match(struct output *output, const struct pattern_match *match, int depth)
{
    bool is_whole = true;

    for (const char *at = match->entry->chinese; *at;) {
        if (at[0] != '{' || !isdigit((unsigned char)at[1])) {
            size_t size = 1 + strcspn(at + 1, "{");

            put(output, (struct strview){ at, size });
            at += size;
            continue;
        }

        char *mark;
        struct strview value = match->values[strtol(at + 1, &mark, 10) - 1];
        if (*mark == '}')
            put(output, value);
        else if (*mark == '*' && !put_phrase(output, value, depth + 1))
            is_whole &= !memchr(value.bytes, ' ', value.size);
        at = strchr(mark, '}') + 1;
    }
    return is_whole;
}

static struct strview without_indent(struct strview text)
{
    while (text.size > 0 && text.bytes[0] == ' ')
        text = (struct strview){ text.bytes + 1, text.size - 1 };
    return text;
}

/* A joint such as "%s, %s" fits almost anything, so it counts only if its pieces are known. */
static bool put_phrase(struct output *output, struct strview phrase, int depth)
{
    size_t before = output->text.count;
    struct pattern_match match;

    if (depth < DEPTH_MAX && pattern_find(&match, catalogue_phrases, without_indent(phrase))) {
        put_match(output, &match, depth);
        return true;
    }
    if (depth < DEPTH_MAX && pattern_find(&match, catalogue_joints, phrase) &&
        put_match(output, &match, depth))
        return true;
    output->text.count = before;
    put(output, phrase);
    return false;
}

/* Without its full stop, which is neither part of an ellipsis nor the path ".". */
static struct strview first_sentence(const char *text)
{
    const char *stop = strchr(text + 1, '.');

    while (stop && (strchr(". ", stop[-1]) || (stop[1] && stop[1] != ' ')))
        stop = strchr(stop + 1, '.');
    return stop ? (struct strview){ text, stop - text } : strview_of(text);
}

/* Returns what follows it. */
static const char *put_indent(struct output *output, const char *text)
{
    size_t size = strspn(text, " ");

    put(output, (struct strview){ text, size });
    return text + size;
}

static char *finish(struct output *output)
{
    if (output->is_out_of_memory || !vector_push(&output->text, '\0'))
        vector_clear(&output->text);
    return output->text.items;
}

char *translate_text(const char *text)
{
    struct output output = { 0 };

    for (text = put_indent(&output, text); *text;) {
        struct strview sentence = first_sentence(text), ending = { text + sentence.size };
        bool is_known = put_phrase(&output, sentence, 0);

        ending.size = strnlen(ending.bytes, strlen(". "));
        put(&output, is_known && ending.size ? strview_of(FULL_STOP) : ending);
        text = ending.bytes + ending.size;
    }
    return finish(&output);
}

char *translate_phrase(const char *phrase)
{
    struct output output = { 0 };

    put_phrase(&output, strview_of(put_indent(&output, phrase)), 0);
    return finish(&output);
}
