#include "cli/spelling.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define LETTERS_MAX 32
#define LETTERS_MIN 3 /* fewer are close to anything */

/* How many letters must be added, dropped, changed or swapped with their neighbour. */
static size_t distance_between(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t edits[LETTERS_MAX + 1][LETTERS_MAX + 1];

    for (size_t i = 0; i <= a_size; i++)
        for (size_t j = 0; j <= b_size; j++) {
            size_t least = i + j;

            if (i > 0 && j > 0)
                least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
                            edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    return edits[a_size][b_size];
}

void spelling_consider(struct spelling *spelling, const char *word)
{
    const char *typed = spelling->typed;
    size_t typed_size = strlen(typed), size = strlen(word);

    if (typed_size < LETTERS_MIN || typed_size > LETTERS_MAX || size > LETTERS_MAX)
        return;

    size_t distance = distance_between(typed, typed_size, word, size);
    bool is_close =
        distance <= typed_size / 3 || text_after(word, typed) || text_after(typed, word);
    if (is_close && (!spelling->meant || distance < spelling->distance))
        *spelling = (struct spelling){ typed, word, distance };
}
