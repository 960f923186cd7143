/* Which sessions have expired. It only decides: the shelf deletes them. */
#pragma once

#include "base/vector.h"
#include "store/session_id.h"

/* 0 is no limit. Pinned sessions, and files brought in under names of their own, do not count. */
struct retention {
    int64_t max_total_bytes, max_sessions, max_age_ns;
};

struct session_file {
    char id[SESSION_ID_SIZE];
    int64_t id_ms; /* as session_id_unix_ms() */
    int64_t size, modified_ns;
    const char *exceeded; /* the setting under which it has expired, or NULL */
};
typedef VECTOR(struct session_file) session_files;

/* Sets each file's `exceeded`. They come newest first, and all of them count. */
void retention_judge(const struct retention *retention, session_files *files, int64_t now_ns);
