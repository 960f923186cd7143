/* The views of schema.sql over a session, whose own copies of them are not trusted. */
#pragma once

#include "store/session.h"

/* Prepares `sql`, in which the views' names mean this release's definitions. */
int views_prepare(struct session *session, sqlite3_stmt **ret, const char *sql,
                  struct error *error);
