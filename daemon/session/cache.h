/*
 * Answers about a closed session, kept so that each is computed once. An answer is a small file
 * apart from the session's, which is never written. It names the program that made it, the
 * session's fingerprint and the parameters, and is used only if all three are the same. So nothing
 * has to invalidate it, and it can be lost or cut short at any time.
 */
#pragma once

#include <stdio.h>

#include "session/session.h"

enum cache_entry {
    CACHE_NONE,
    CACHE_SUMMARY,
    CACHE_FINDINGS,
    CACHE_OVERVIEW,
};

/* What follows a session's `cache_path` in the names of its files. Ends with NULL. */
extern const char *const cache_suffixes[];

/* NULL unless that very answer is kept. `params` may be NULL. */
json_t *cache_load(const struct session *session, enum cache_entry entry, const json_t *params);
/* If it cannot be kept, it is only computed again. */
void cache_save(const struct session *session, enum cache_entry entry, const json_t *params,
                json_t *answer);

/* The same for one that is bytes, whose reader must notice if they end early. Either may be NULL.
 */
FILE *cache_open(const struct session *session, enum cache_entry entry);
FILE *cache_create(const struct session *session, enum cache_entry entry);
