/*
 * Which sessions have expired, and whether there is room for another. It only decides: the store
 * deletes them.
 */
#pragma once

#include "base/error.h"
#include "base/vector.h"
#include "session/session_id.h"

struct retention_limit {
    int64_t value;   /* 0 is no limit */
    bool is_for_all; /* the operator wrote it; a default deletes no session that is kept */
};

/* Pinned sessions, and files brought in under names of their own, do not count. */
struct retention {
    struct retention_limit bytes, sessions, age_ns;
};

struct session_file {
    char id[SESSION_ID_SIZE];
    int64_t id_ms; /* as session_id_unix_ms() */
    int64_t size, modified_ns;
    bool is_kept;         /* a person started it, and this may be its only copy */
    const char *exceeded; /* the setting under which it has expired, or NULL */
};
typedef VECTOR(struct session_file) session_files;

/* Sets each file's `exceeded`. They come newest first, and all of them count. */
void retention_judge(const struct retention *retention, session_files *files, int64_t now_ns);

struct kept_share {
    int64_t bytes;
    struct session_file largest;
};

struct kept_sessions {
    struct kept_share all, engines;
};

/* Of the files that are kept, and have not expired. */
struct kept_sessions retention_sum_kept(const session_files *files);

/* What they may take before a start is refused. 0 if none ever is. */
int64_t retention_max_kept_bytes(const struct retention *retention);

enum retention_room {
    ROOM_AMPLE,
    ROOM_LOW,
    ROOM_NONE
};

/* For a new session of `opener`. Unless it is ample, `problem` says what to do. */
enum retention_room retention_room(const struct retention *retention,
                                   const struct kept_sessions *kept, enum session_opener opener,
                                   struct error *problem);
