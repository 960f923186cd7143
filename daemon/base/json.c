#include "base/json.h"

#include <math.h>

#include "base/auto.h"
#include "base/text.h"

#define ROW_FIELDS_MAX 8

json_t *json_number_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text_or_null(const char *text)
{
    if (!text)
        return json_null();

    AUTO_FREE char *repaired = text_copy(text, strlen(text));
    return json_string(repaired);
}

json_t *json_filled_or_null(const char *text)
{
    return json_text_or_null(text[0] ? text : NULL);
}

json_t *json_count_or_null(int64_t count)
{
    return count < 0 ? json_null() : json_integer(count);
}

json_t *json_of_error(const struct error *error)
{
    return json_pack("{s:s, s:s}", "code", error->code, "message", error->message);
}

json_t *json_at(const json_t *root, const char *path)
{
    json_t *value = (json_t *)root;

    while (value && *path) {
        char key[64];
        int size = (int)strcspn(path, "/");

        snprintf(key, sizeof(key), "%.*s", size, path);
        value = json_object_get(value, key);
        path += size + (path[size] == '/');
    }
    return json_is_null(value) ? NULL : value;
}

static bool is_row(json_t *value)
{
    const char *key;
    json_t *item;
    size_t i;

    json_array_foreach (value, i, item)
        if (!json_is_number(item))
            return false;
    json_object_foreach (value, key, item)
        if (!json_is_number(item) && !json_is_null(item) && !json_is_boolean(item))
            return false;
    return json_object_size(value) <= ROW_FIELDS_MAX;
}

static bool print_inline(const json_t *value, FILE *file)
{
    return json_dumpf(value, file, JSON_PRECISION | JSON_ENCODE_ANY) == 0;
}

static bool print_key(const char *key, FILE *file)
{
    json_auto_t *text = json_string(key);

    return print_inline(text, file) && fputs(": ", file) != EOF;
}

static bool print_line_end(const char *end, int depth, FILE *file)
{
    return fprintf(file, "%s\n%*s", end, 2 * depth, "") > 0;
}

static bool print_indented(json_t *value, int depth, FILE *file)
{
    const char *key;
    json_t *item;
    size_t i;

    if (is_row(value))
        return print_inline(value, file);
    json_array_foreach (value, i, item)
        if (!print_line_end(i > 0 ? "," : "[", depth + 1, file) ||
            !print_indented(item, depth + 1, file))
            return false;
    json_object_foreach (value, key, item)
        if (!print_line_end(i++ > 0 ? "," : "{", depth + 1, file) || !print_key(key, file) ||
            !print_indented(item, depth + 1, file))
            return false;
    return print_line_end("", depth, file) && fputc(json_is_array(value) ? ']' : '}', file) != EOF;
}

int json_print(const json_t *value, FILE *file)
{
    return print_indented((json_t *)value, 0, file) && fputc('\n', file) != EOF ? 0 : -1;
}

char *json_print_to_text(const json_t *value, size_t *ret_size)
{
    AUTO_FREE char *text = NULL;
    FILE *file = open_memstream(&text, ret_size);

    if (!file)
        return NULL;

    bool is_whole = json_print(value, file) == 0;
    return fclose(file) == 0 && is_whole ? TAKE(text) : NULL;
}
