#include "reconcile/python_json.h"

#include <iconv.h>
#include <strings.h>

#include "base/text.h"
#include "base/vector.h"

#define FILE_MAX_MIB 512
#define CHUNK_SIZE 65536
#define WHITE_SPACE " \t\r\n"

typedef VECTOR(char) bytes;

/* Leaves a NUL after the last byte. Reads pipes too. */
static int read_file(bytes *text, const char *path, struct error *error)
{
    AUTO_FCLOSE FILE *file = fopen(path, "re");

    while (file && !feof(file) && !ferror(file)) {
        if (text->count > (size_t)FILE_MAX_MIB << 20)
            return error_set(error, -EFBIG, "bad_result_file",
                             "%s is over %d MiB; save the result without each request's details",
                             path, FILE_MAX_MIB);
        if (!vector_reserve(text, CHUNK_SIZE + 1))
            return error_no_memory(error);
        text->count += fread(text->items + text->count, 1, CHUNK_SIZE, file);
        text->items[text->count] = '\0';
    }
    if (!file || ferror(file) || !text->items)
        return error_set(error, -errno, "bad_result_file", "cannot read %s: %m", path);
    return 0;
}

/* PowerShell's `>` writes UTF-16. What cannot be converted is left for the parser to refuse. */
static int convert_utf16(bytes *text, struct error *error)
{
    if (!text_after(text->items, "\xff\xfe") && !text_after(text->items, "\xfe\xff"))
        return 0;

    size_t in_left = text->count, capacity = 2 * text->count, out_left = capacity - 1;
    char *converted = calloc(1, capacity), *in = text->items, *out = converted;
    if (!converted)
        return error_no_memory(error);

    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &in_left, &out, &out_left);
        iconv_close(converter);
    }
    free(text->items);
    *text = (bytes){ converted, out - converted, capacity };
    return 0;
}

/* Generated text has NULs and halves of surrogate pairs, which jansson refuses. Returns its end. */
static char *soften_string(char *text)
{
    for (text++; *(text += strcspn(text, "\"\\")) == '\\' && text[1]; text += 2) {
        bool is_surrogate = strncasecmp(text, "\\ud", 3) == 0 && text[3] >= '8';

        if ((is_surrogate || text_after(text, "\\u0000")) && strnlen(text, 6) == 6)
            memset(text + 2, 'f', 4);
    }
    return text + (*text != '\0');
}

/* Returns the next place to look at. */
static char *soften_word(char *text)
{
    static const struct {
        const char *word, *replacement; /* of the same length */
    } words[] = {
        { "NaN", "\"\" " },
        { "Infinity", "\"\"      " },
        { "-Infinity", "\"\"       " },
        { BYTE_ORDER_MARK, "   " },
    };

    for (size_t i = 0; i < LENGTH(words); i++)
        if (text_after(text, words[i].word))
            return mempcpy(text, words[i].replacement, strlen(words[i].word));
    return text + 1;
}

static void soften(char *text)
{
    while (*(text += strcspn(text, "\"NI-\xef")))
        text = *text == '"' ? soften_string(text) : soften_word(text);
}

static int refuse(const char *path, const char *text, const char *start, const json_error_t *cause,
                  struct error *error)
{
    const char *problem = "is not valid JSON";
    int line = cause->line;

    for (; text < start; text++)
        line += *text == '\n';
    if (json_error_code(cause) == json_error_premature_end_of_input)
        problem = "is cut short";
    if (json_error_code(cause) == json_error_duplicate_key)
        problem = "names a field twice";
    return error_set(error, -EBADMSG, "bad_result_file",
                     "%s %s at line %d, column %d; give the file as the load tester saved it", path,
                     problem, line, cause->column);
}

int python_json_load(json_t **ret, const char *path, struct error *error)
{
    const size_t flags = JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES;
    json_auto_t *values = json_array();
    AUTO_VECTOR bytes text = { 0 };
    json_error_t cause;
    int r = read_file(&text, path, error);

    if (r >= 0)
        r = convert_utf16(&text, error);
    if (r < 0)
        return r;
    text_repair(text.items, text.count);
    soften(text.items);

    for (const char *next = text.items; *(next += strspn(next, WHITE_SPACE));
         next += cause.position) {
        json_t *value = json_loads(next, flags, &cause);

        if (!value)
            return refuse(path, text.items, next, &cause, error);
        if (json_array_append_new(values, value) < 0)
            return error_no_memory(error);
    }
    *ret = TAKE(values);
    return 0;
}
