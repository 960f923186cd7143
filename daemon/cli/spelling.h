/* Which of several words a mistyped one was meant to be. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed;
    const char *meant; /* NULL while no word is close enough */
    size_t distance;
};

/* `word` must outlast `spelling`. */
void spelling_consider(struct spelling *spelling, const char *word);
