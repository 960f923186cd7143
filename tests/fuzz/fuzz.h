/* What the fuzz targets share. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "base/error.h"
#include "base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition)                                                      \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                            \
        }                                                                       \
    } while (0)

/* A refusal must have a code, and a message that a reply can carry. */
static inline void require_explained(int r, const struct error *error)
{
    if (r >= 0)
        return;
    REQUIRE(error->code && error->code[0] && error->message[0]);

    AUTO_FREE char *repaired = text_copy(error->message, strlen(error->message));
    REQUIRE(text_equal(repaired, error->message));
}

/* In the folder that scripts/fuzz makes for each run. From malloc(). */
static inline char *scratch_path(const char *name)
{
    return text_format("%s/%d-%s", getenv("TMPDIR") ?: "/tmp", getpid(), name);
}

/* An input that is a series of steps. Each is a tag, a size in two bytes, and so many bytes. */
struct steps {
    const uint8_t *at, *end;
};

struct step {
    uint8_t tag;
    const uint8_t *bytes;
    size_t size;
};

static inline bool steps_next(struct steps *steps, struct step *ret)
{
    if (steps->end - steps->at < 3)
        return false;

    const uint8_t *head = steps->at, *bytes = head + 3;
    *ret = (struct step){ head[0], bytes, MIN(head[1] | head[2] << 8, steps->end - bytes) };
    steps->at = bytes + ret->size;
    return true;
}

/* A terminated copy, from malloc(), with any NULs left in. */
static inline char *terminated(const uint8_t *data, size_t size)
{
    char *text = calloc(1, size + 1);

    REQUIRE(text);
    return memcpy(text, data, size);
}
