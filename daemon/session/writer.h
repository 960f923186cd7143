/*
 * A session file, open for writing, in a transaction that lasts from one commit to the next.
 *
 * Errors are sticky: after the first, writes do nothing and writer_commit() reports it. So the
 * code that records need not check each row.
 */
#pragma once

#include <stdbool.h>

#include <string.h>

#include "base/error.h"
#include "session/bulk.h"
#include "session/span_pack.h"

struct writer;

/* The file appears at `path` as a whole, empty session in the state "recording". */
int writer_new(struct writer **ret, const char *path, const char *id, struct error *error);
/* Adds to a finished session's private copy. It keeps no journal: after a failure, delete it. */
int writer_amend(struct writer **ret, const char *path, struct error *error);
/* Forgets what was not committed. */
void writer_free(struct writer *writer);
DEFINE_AUTO(writer)

/* `sql` must be static: its address finds the prepared statement. */
void writer_run(struct writer *writer, const char *sql, const struct value *values, size_t count);
#define writer_put(writer, sql, ...)                         \
    writer_run(writer, sql, (struct value[]){ __VA_ARGS__ }, \
               LENGTH(((struct value[]){ __VA_ARGS__ })))

/* Room for one row's numbers, to fill in at once. */
struct value *writer_append(struct writer *writer, enum bulk_table table);
#define writer_add(writer, table, ...)                            \
    ({                                                            \
        struct value row_[] = { __VA_ARGS__ };                    \
        memcpy(writer_append(writer, table), row_, sizeof(row_)); \
    })
void writer_add_span(struct writer *writer, const struct span *span);
/* Lets queries see the rows and spans that were appended. */
void writer_flush(struct writer *writer);

/* Any number of statements. They see the rows that were appended. */
void writer_execute(struct writer *writer, const char *sql);

/* As writer_run(), for a query. Read the result with writer_next(); it belongs to the writer. */
sqlite3_stmt *writer_query(struct writer *writer, const char *sql, const struct value *values,
                           size_t count);
#define writer_select(writer, sql, ...)                        \
    writer_query(writer, sql, (struct value[]){ __VA_ARGS__ }, \
                 LENGTH(((struct value[]){ __VA_ARGS__ })))
/* False after the last row, or a failure. */
bool writer_next(struct writer *writer, sqlite3_stmt *query);

/* For a reader with statements of its own, and for SQLite's status after them. */
sqlite3 *writer_database(const struct writer *writer);
void writer_note_status(struct writer *writer, int status);

/* The first failure so far, if any. */
int writer_check(const struct writer *writer, struct error *error);

/* For the receipt. One text is kept once, and there is a limit for each code. */
void writer_warn(struct writer *writer, const char *code, const char *format, ...) PRINTF(3);

void writer_fail_for_memory(struct writer *writer);
int writer_commit(struct writer *writer, struct error *error);

/* After a failed commit: goes back to the last good one, and frees room for a few last rows. */
void writer_retreat(struct writer *writer);

/* Commits, and leaves one durable file. */
int writer_finish(struct writer *writer, struct error *error);

/* As of the last commit. */
int64_t writer_size(const struct writer *writer);

/* Whether part of the session may still be in the files beside this one. */
bool writer_is_unfinished(const char *path);
/* Finishes such a file. 1 if it was still recording, and so is now "interrupted"; 0 if not. */
int writer_recover(const char *path, struct error *error);
