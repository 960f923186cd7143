/* A session's tables as Parquet, with its id, node and labels in every row. */
#pragma once

#include <stdio.h>

#include "session/session.h"

#define ARCHIVE_SESSIONS "sessions"

/* ARCHIVE_SESSIONS, which has one row, and views of schema.sql. Ends with NULL. */
extern const char *const archive_tables[];

int archive_has_rows(struct session *session, const char *table, struct error *error);
int archive_write(struct session *session, const char *table, FILE *out, int64_t *ret_rows,
                  struct error *error);
