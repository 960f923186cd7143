#include "session/cache.h"

#include <libgen.h>

#include "base/files.h"
#include "base/text.h"

const char *const cache_suffixes[] = {
    [CACHE_NONE] = ".last-summary",
    [CACHE_SUMMARY] = ".summary",
    [CACHE_FINDINGS] = ".findings",
    [CACHE_OVERVIEW] = ".overview",
    NULL,
};

/* Of answers with parameters only the last is kept, and it leaves the plain ones alone. */
static char *path_of(const struct session *session, enum cache_entry entry, const json_t *params)
{
    size_t suffix = json_object_size(params) > 0 ? CACHE_NONE : entry;

    if (entry == CACHE_NONE || !session->cache_path || !session->fingerprint ||
        session_is_small(session))
        return NULL;
    return text_format("%s%s", session->cache_path, cache_suffixes[suffix]);
}

/* The program's own file stands for its analysis: two builds of one version can differ. */
static json_t *key_of(const struct session *session, const json_t *params)
{
    struct stat status;
    AUTO_FREE char *program = stat("/proc/self/exe", &status) == 0 ? files_identity(&status) : NULL;

    return json_pack("{s:s, s:s, s:o}", "program", program, "session", session->fingerprint,
                     "params", params ? json_deep_copy(params) : json_object());
}

json_t *cache_load(const struct session *session, enum cache_entry entry, const json_t *params)
{
    AUTO_FREE char *path = path_of(session, entry, params);
    AUTO_FCLOSE FILE *file = path ? fopen(path, "re") : NULL;
    json_auto_t *kept = file ? json_loadf(file, JSON_ALLOW_NUL, NULL) : NULL;
    json_auto_t *key = kept ? key_of(session, params) : NULL;

    return json_equal(key, json_object_get(kept, "key"))
               ? json_incref(json_object_get(kept, "answer"))
               : NULL;
}

/* Each writer makes a file of its own, so two cannot mix. */
static FILE *create(const struct session *session, enum cache_entry entry, const json_t *params)
{
    AUTO_FREE char *path = path_of(session, entry, params);
    AUTO_FREE char *folder = path ? strdup(path) : NULL;

    if (!folder || session_is_cancelled(session))
        return NULL;
    files_make_folders(dirname(folder), 0700);
    unlink(path);
    return fopen(path, "wxe");
}

/* A part of one does not parse. */
void cache_save(const struct session *session, enum cache_entry entry, const json_t *params,
                json_t *answer)
{
    AUTO_FCLOSE FILE *file = create(session, entry, params);
    json_auto_t *kept =
        file ? json_pack("{s:o, s:O}", "key", key_of(session, params), "answer", answer) : NULL;

    if (kept)
        json_dumpf(kept, file, JSON_COMPACT);
}

FILE *cache_open(const struct session *session, enum cache_entry entry)
{
    AUTO_FREE char *path = path_of(session, entry, NULL);
    AUTO_FCLOSE FILE *file = path ? fopen(path, "re") : NULL;
    json_auto_t *kept = file ? json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    json_auto_t *key = kept ? key_of(session, NULL) : NULL;

    return json_equal(key, kept) ? TAKE(file) : NULL;
}

FILE *cache_create(const struct session *session, enum cache_entry entry)
{
    AUTO_FCLOSE FILE *file = create(session, entry, NULL);
    json_auto_t *key = file ? key_of(session, NULL) : NULL;

    return key && json_dumpf(key, file, JSON_COMPACT) == 0 ? TAKE(file) : NULL;
}
