/*
 * Errors. A function that fails returns a negative errno. The one that knows the cause writes the
 * message, with the remedy; callers pass it up untouched, and only the edge reports it.
 */
#pragma once

#include <errno.h>

#include "base/auto.h"

struct error {
    const char *code;  /* stable: scripts match on it */
    char message[512]; /* inline: failing needs no allocation */
};

void error_write(struct error *error, const char *code, const char *format, ...) PRINTF(3);

/* Gives `r`, which is read first, so it may be -errno. The message is always valid UTF-8. */
#define error_set(error, r, code, ...)         \
    ({                                         \
        int r_ = (r);                          \
        error_write(error, code, __VA_ARGS__); \
        r_ < 0 ? r_ : -EIO;                    \
    })

#define error_no_memory(error) error_set(error, -ENOMEM, "out_of_memory", "out of memory")

/* For a negative errno from writing one of our own files. */
int error_cannot_write(struct error *error, int r, const char *path);
