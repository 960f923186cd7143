#include "export/answer.h"

#include "export/stream.h"

#define ROW_FIELDS_MAX 8

static bool is_row(json_t *object)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        if (!json_is_number(value) && !json_is_null(value) && !json_is_boolean(value))
            return false;
    return json_object_size(object) <= ROW_FIELDS_MAX;
}

static void new_line(struct stream *stream, const char *after, unsigned depth)
{
    stream_put(stream, after);
    stream_put(stream, "\n");
    while (depth-- > 0)
        stream_put(stream, "  ");
}

static void write_value(struct stream *stream, json_t *value, unsigned depth)
{
    const char *key;
    json_t *item;
    size_t i = 0;

    if (json_array_size(value) > 0) {
        json_array_foreach (value, i, item) {
            new_line(stream, i > 0 ? "," : "[", depth + 1);
            write_value(stream, item, depth + 1);
        }
        new_line(stream, "", depth);
        stream_put(stream, "]");
    } else if (!is_row(value)) {
        json_object_foreach (value, key, item) {
            new_line(stream, i++ > 0 ? "," : "{", depth + 1);
            stream_string(stream, key);
            stream_put(stream, ": ");
            write_value(stream, item, depth + 1);
        }
        new_line(stream, "", depth);
        stream_put(stream, "}");
    } else {
        stream_json(stream, value);
    }
}

int answer_write(const json_t *answer, FILE *out, struct error *error)
{
    AUTO(stream) stream = NULL;
    int r = stream_new(&stream, out, STREAM_PLAIN, error);

    if (r < 0)
        return r;
    write_value(stream, (json_t *)answer, 0);
    stream_put(stream, "\n");
    return stream_finish(stream, error);
}
