/* A user's SQL on a session. It can read the session, and nothing else; and it comes to an end. */
#pragma once

#include <stdbool.h>

#include "session/session.h"

struct query_limits {
    double processor_s;
    int64_t temporary_bytes; /* for a session that was opened after temporary_files_count() */
};

struct query {
    struct session *session;
    sqlite3_stmt *statement;
    struct query_limits limits;
    int64_t temporary_room;
    int64_t deadline_ns;
    bool was_denied;
};

int query_begin(struct query *query, struct session *session, const char *sql,
                struct query_limits limits, struct error *error);
void query_end(struct query *query);

/* 1 for a row, 0 at the end. */
int query_step(struct query *query, struct error *error);
