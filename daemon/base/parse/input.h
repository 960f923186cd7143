/* Text files from outside: a long one, which may be gzipped, piece by piece; a short one whole. */
#pragma once

#include "base/auto.h"
#include "base/error.h"
#include "base/parse/strview.h"

/* No value or row is longer. It bounds what a parser holds. */
#define INPUT_ITEM_MAX (16 << 20)

struct input;

/* Whoever has a file read: it hears of the progress, and of what is wrong but can be read past. */
struct input_observer {
    int (*advance)(struct input_observer *observer, int64_t bytes, struct error *error);
    void (*warn)(struct input_observer *observer, const char *code, const char *message);
};

void input_warn(struct input_observer *observer, const char *code, const char *format, ...)
    PRINTF(3);

/* `observer` may be NULL. */
int input_open(struct input **ret, struct input_observer *observer, const char *path,
               struct error *error);
void input_free(struct input *input);
DEFINE_AUTO(input)

/* 1 with the next piece, 0 at the end. A byte order mark is left out. */
int input_next(struct input *input, struct strview *ret, struct error *error);

/* At the end: whether compressed data broke off. */
bool input_is_cut(const struct input *input);

/*
 * The whole of a short file that a person wrote, or of stdin if `path` is NULL; without a byte
 * order mark. An error has `code`, and calls the file by `kind`, such as "token file".
 */
int input_read_text(char **ret, const char *path, const char *kind, const char *code,
                    struct error *error);

#define error_bad_file(error, ...) error_set(error, -EBADMSG, "bad_profile", __VA_ARGS__)
