/* A text file that may be gzipped, piece by piece, with progress. */
#pragma once

#include "operators/loader.h"

/* No value or row is longer. It bounds what a parser holds. */
#define INPUT_ITEM_MAX (16 << 20)

struct input;

/* `loader` is told the progress, and may be NULL. */
int input_open(struct input **ret, struct loader *loader, const char *path, struct error *error);
void input_free(struct input *input);
DEFINE_AUTO(input)

/* 1 with the next piece, 0 at the end. A byte order mark is left out. */
int input_next(struct input *input, struct phrase *ret, struct error *error);

/* At the end: whether compressed data broke off. */
bool input_is_cut(const struct input *input);

#define error_bad_file(error, ...) error_set(error, -EBADMSG, "bad_profile", __VA_ARGS__)
