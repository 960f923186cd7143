/* The bytes of a session file that has its schema and nothing else. */
#pragma once

#include <stddef.h>

struct blank {
    const void *data; /* NULL without memory */
    size_t size;
};

/* From any thread. It is made once, for running the schema is half of what a start would take. */
struct blank blank_get(void);
