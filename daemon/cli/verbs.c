#include "cli/verbs.h"

#include "base/text.h"

#define VERB_ROW(name) &verb_##name,
const struct verb *const verbs[] = { VERBS(VERB_ROW) NULL };

const struct verb *verbs_find(const char *name)
{
    for (const struct verb *const *verb = verbs; *verb; verb++)
        if (text_equal((*verb)->name, name))
            return *verb;
    return NULL;
}
