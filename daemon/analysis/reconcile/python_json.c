#include "analysis/reconcile/python_json.h"

#include <math.h>
#include <yajl/yajl_parse.h>

#include "analysis/reconcile/python_text.h"
#include "base/text.h"

#define DEPTH_MAX 100

/* An object or a list that has begun. It joins its parent when it ends. */
struct level {
    json_t *value;
    size_t path_size; /* up to the name of its members */
};

struct parser {
    python_json_filter *filter;
    void *context;
    struct error *error;
    int failure;
    const char *problem; /* with the file */

    yajl_handle yajl;
    struct python_text text;
    size_t depth;
    struct level levels[DEPTH_MAX];
    char path[DEPTH_MAX * (PYTHON_TEXT_MAX + 1) + 1]; /* to the value that comes next */
};

static void parser_free(struct parser *parser)
{
    if (parser && parser->yajl)
        yajl_free(parser->yajl);
    while (parser && parser->depth > 0)
        json_decref(parser->levels[--parser->depth].value);
    free(parser);
}
DEFINE_AUTO(parser)

/* As in all of yajl's callbacks, false stops it. */
static bool lack_memory(struct parser *parser)
{
    parser->failure = error_no_memory(parser->error);
    return false;
}

static bool add_member(struct parser *parser, const struct level *object, json_t *value)
{
    const char *key = parser->path + object->path_size;

    if (json_object_get(object->value, key)) {
        parser->problem = "names a field twice";
        return false;
    }
    return json_object_set_nocheck(object->value, key, value) == 0 || lack_memory(parser);
}

static bool add(struct parser *parser, json_t *new_value)
{
    const struct level *parent = parser->depth ? &parser->levels[parser->depth - 1] : NULL;
    json_auto_t *value = new_value;

    if (!value)
        return lack_memory(parser);
    if (parent && json_is_object(parent->value))
        return add_member(parser, parent, value);
    parser->failure = parser->filter(parser->context, parser->path, &value, parser->error);
    if (parser->failure < 0)
        return false;
    return !parent || !value || json_array_append(parent->value, value) == 0 || lack_memory(parser);
}

static int add_null(void *parser)
{
    return add(parser, json_null());
}

static int add_boolean(void *parser, int value)
{
    return add(parser, json_boolean(value));
}

static int add_number(void *parser, const char *bytes, size_t size)
{
    char digits[PYTHON_TEXT_MAX + 1];
    double number = strtod(text_copy_to(digits, sizeof(digits), bytes, size), NULL);

    return add(parser, isfinite(number) ? json_real(number) : json_string(""));
}

static int add_string(void *parser, const unsigned char *bytes, size_t size)
{
    char text[PYTHON_TEXT_MAX + 1];

    text_copy_to(text, sizeof(text), (const char *)bytes, size);
    return add(parser, json_string_nocheck(text));
}

static int name_member(void *context, const unsigned char *bytes, size_t size)
{
    struct parser *parser = context;

    text_copy_to(parser->path + parser->levels[parser->depth - 1].path_size, PYTHON_TEXT_MAX + 1,
                 (const char *)bytes, size);
    return true;
}

static bool begin(struct parser *parser, json_t *(*make)(void))
{
    size_t size = strlen(parser->path);

    if (parser->depth == DEPTH_MAX) {
        parser->problem = "is nested too deeply";
        return false;
    }
    if (parser->depth > 0)
        parser->path[size++] = '/';
    memcpy(parser->path + size, "#", sizeof("#"));
    parser->levels[parser->depth] = (struct level){ make(), size };
    return parser->levels[parser->depth++].value || lack_memory(parser);
}

static int begin_object(void *parser)
{
    return begin(parser, json_object);
}

static int begin_list(void *parser)
{
    return begin(parser, json_array);
}

static int end(void *context)
{
    struct parser *parser = context;
    const struct level *level = &parser->levels[--parser->depth];

    parser->path[parser->depth ? level->path_size - 1 : 0] = '\0';
    return add(parser, level->value);
}

static const yajl_callbacks callbacks = {
    .yajl_null = add_null,
    .yajl_boolean = add_boolean,
    .yajl_number = add_number,
    .yajl_string = add_string,
    .yajl_map_key = name_member,
    .yajl_start_map = begin_object,
    .yajl_start_array = begin_list,
    .yajl_end_map = end,
    .yajl_end_array = end,
};

static int blame_file(int r, struct error *error)
{
    if (r < 0 && r != -ENOMEM)
        error->code = "bad_result_file";
    return r;
}

static int parse(struct parser *parser, struct input *input, const char *path)
{
    struct python_text *text = &parser->text;
    yajl_status status = yajl_status_ok;

    python_text_begin(text, input, parser->error);
    while (status == yajl_status_ok && python_text_advance(text))
        status = yajl_parse(parser->yajl, (const unsigned char *)text->piece, text->size);

    if (text->failure < 0)
        return blame_file(text->failure, parser->error);
    if (parser->failure < 0)
        return parser->failure;
    if (status == yajl_status_ok && parser->depth == 0)
        return 0;

    bool is_cut = parser->depth > 0 && text->next == EOF &&
                  (status == yajl_status_ok || text->size > 1); /* in a word or a string */
    return error_set(parser->error, -EBADMSG, "bad_result_file",
                     "%s %s at line %zu, column %zu; give the file as the load tester saved it",
                     path, parser->problem ?: (is_cut ? "is cut short" : "is not valid JSON"),
                     text->piece_line, text->piece_column);
}

int python_json_read(const char *path, python_json_filter *filter, void *context,
                     struct error *error)
{
    AUTO(parser) parser = calloc(1, sizeof(*parser));

    if (!parser || !(parser->yajl = yajl_alloc(&callbacks, NULL, parser)))
        return error_no_memory(error);
    parser->filter = filter;
    parser->context = context;
    parser->error = error;
    yajl_config(parser->yajl, yajl_allow_multiple_values, 1);
    yajl_config(parser->yajl, yajl_dont_validate_strings, 1); /* what is kept is repaired */

    AUTO(input) input = NULL;
    return blame_file(input_open(&input, NULL, path, error), error) ?: parse(parser, input, path);
}
