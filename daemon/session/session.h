/* A session file, open for reading. The file may come from anywhere, and is not trusted. */
#pragma once

#include <jansson.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/vector.h"
#include "session/format.h"

/* One of the nodes that a session was merged from. */
struct session_node {
    char *name;
    int64_t start_ns, end_ns; /* its own window */
    int64_t bound_ns;         /* how far its times can be off; negative if that is unknown */
};

struct session {
    /*
     * In one read transaction, so a session that is being recorded holds still. Views are off:
     * a file's own view could run for ever. Our queries read the tables.
     */
    sqlite3 *db;
    char *path, *id, *name, *state, *level, *stop_reason; /* name and stop_reason may be NULL */
    int64_t origin_ns, duration_ns;
    bool is_cut_copy; /* set by whoever opens a user's file: see session_lacks_log() */
    VECTOR(struct session_node) nodes; /* node 1 is the first; empty unless it was merged */
    struct stat file;                  /* from just before it was opened */
    char *fingerprint; /* differs for any other file or contents; NULL while it may be changing */
    char *cache_path;  /* how the names of its kept answers begin; NULL if none are kept */
    const atomic_bool *is_cancelled; /* may be NULL */
};

/* Any number that is not a node's gives the whole window, no name, and an exact clock. */
static inline struct session_node session_node(const struct session *session, int64_t node)
{
    if (node < 1 || node > (int64_t)session->nodes.count)
        return (struct session_node){ .end_ns = session->duration_ns };
    return session->nodes.items[node - 1];
}

/* -ENOENT for a missing file; -EBADMSG for one that is damaged, foreign or of a newer format. */
int session_open(struct session **ret, const char *path, struct error *error);
void session_free(struct session *session);
DEFINE_AUTO(session)

/* Once `*flag` is set, by any thread, its queries fail with -ECANCELED. `flag` may be NULL. */
void session_cancel_on(struct session *session, const atomic_bool *flag);

static inline bool session_is_cancelled(const struct session *session)
{
    return session->is_cancelled && *session->is_cancelled;
}

/* A small one is summarized in milliseconds; a large one can take many seconds. */
static inline bool session_is_small(const struct session *session)
{
    return session->file.st_size < 1 << 20;
}

static inline bool session_is_large(const struct session *session)
{
    return session->file.st_size >= 16 << 20;
}

/* Whether it was copied while it was being recorded, without the -wal file that has its end. */
bool session_lacks_log(const struct session *session);

/* Turns off whatever would let the file run code of its own. */
void session_distrust(sqlite3 *db);

static inline void sqlite3_finalizep(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

#define AUTO_STATEMENT CLEANUP(sqlite3_finalizep) sqlite3_stmt *

int session_prepare(struct session *session, sqlite3_stmt **ret, const char *sql,
                    struct error *error);

int session_execute(struct session *session, const char *sql, struct error *error);

/* 1 for a row, 0 at the end. */
int session_step(struct session *session, sqlite3_stmt *statement, struct error *error);

/* Says that the file is damaged, and how. */
int session_damaged(const struct session *session, const char *detail, struct error *error);

/* The "session" object of a summary or a listing. */
int session_describe(struct session *session, json_t **ret, struct error *error);
