/* What the files behind store.h share. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "session/store.h"

struct store {
    char *folder;
    int lock_fd;
    pthread_mutex_t recovery; /* two at once would wait for each other */
    pthread_mutex_t deletion; /* so that it overtakes no pin, and no amendment undoes it */
    pthread_mutex_t lock;     /* of all below */
    json_t *held, *amending;  /* sets of ids */
    pthread_cond_t amended;
    int64_t latest_id_ms;
};

static inline const char *store_path(const struct store *store, const char *id, const char *suffix,
                                     char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s%s", store->folder, id, suffix);
    return path;
}

static inline bool store_has(const struct store *store, const char *id, const char *suffix)
{
    char path[PATH_MAX];

    return access(store_path(store, id, suffix, path), F_OK) == 0;
}

static inline int store_no_such_session(const char *name, struct error *error)
{
    return error_set(error, -ENOENT, "no_such_session",
                     "there is no session '%.80s'; 'npuprof sessions' or GET /sessions lists them",
                     name);
}

bool store_is_held(struct store *store, const char *id);
void store_delete_cached(const struct store *store, const char *id);

/* Makes a whole session of one that an earlier daemon left open. */
void store_recover(struct store *store, const char *id);
