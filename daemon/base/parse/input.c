#include "base/parse/input.h"

#include <stdarg.h>
#include <zlib.h>

#include "base/text.h"

#define PIECE_SIZE (256 << 10)
#define TEXT_SIZE_MAX (1 << 20)

struct input {
    struct input_observer *observer;
    const char *path;
    gzFile file;
    int64_t offset;
    bool has_begun, is_cut;
    char piece[PIECE_SIZE];
};

void input_free(struct input *input)
{
    if (input && input->file)
        gzclose(input->file);
    free(input);
}

int input_open(struct input **ret, struct input_observer *observer, const char *path,
               struct error *error)
{
    AUTO(input) input = calloc(1, sizeof(*input));

    if (!input)
        return error_no_memory(error);
    input->observer = observer;
    input->path = path;
    input->file = gzopen(path, "rbe");
    if (!input->file)
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", path);

    *ret = TAKE(input);
    return 0;
}

int input_next(struct input *input, struct strview *ret, struct error *error)
{
    int size = gzread(input->file, input->piece, PIECE_SIZE), status;

    gzerror(input->file, &status);
    if (status == Z_ERRNO)
        return error_set(error, -errno, "cannot_read", "cannot read %s: %m", input->path);
    input->is_cut = status != Z_OK;
    if (size <= 0)
        return 0;

    *ret = (struct strview){ input->piece, size };
    if (!input->has_begun && (strview_starts(*ret, "\xff\xfe") || strview_starts(*ret, "\xfe\xff")))
        return error_bad_file(error, "%s is in UTF-16; save it as UTF-8", input->path);
    if (!input->has_begun && strview_starts(*ret, BYTE_ORDER_MARK))
        *ret = strview_after(*ret, BYTE_ORDER_MARK);
    input->has_begun = true;
    if (!input->observer)
        return 1;

    int64_t before = input->offset;
    input->offset = gzoffset(input->file);
    return input->observer->advance(input->observer, input->offset - before, error) ?: 1;
}

void input_warn(struct input_observer *observer, const char *code, const char *format, ...)
{
    char message[512];
    va_list arguments;

    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);
    observer->warn(observer, code, message);
}

bool input_is_cut(const struct input *input)
{
    return input->is_cut;
}

int input_read_text(char **ret, const char *path, const char *kind, const char *code,
                    struct error *error)
{
    AUTO_FCLOSE FILE *opened = path ? fopen(path, "re") : NULL;
    FILE *file = path ? opened : stdin;
    AUTO_FREE char *text = file ? calloc(1, TEXT_SIZE_MAX + 2) : NULL;
    size_t size = text ? fread(text, 1, TEXT_SIZE_MAX + 1, file) : 0;
    const char *name = path ?: "on stdin";

    if (!text || ferror(file))
        return error_set(error, -errno, code, "cannot read the %s %s: %m", kind, name);
    if (size > TEXT_SIZE_MAX)
        return error_set(error, -EINVAL, code, "the %s %s is over 1 MiB", kind, name);
    if (strlen(text) != size)
        return error_set(error, -EINVAL, code, "the %s %s is not plain text; save it as UTF-8",
                         kind, name);
    *ret = strdup(text_skip_byte_order_mark(text));
    return *ret ? 0 : error_no_memory(error);
}
