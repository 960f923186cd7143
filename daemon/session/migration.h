/*
 * Sessions of earlier formats. A file is never rewritten: temporary views hide those of its tables
 * that have changed, and show their rows as today's. So a read-only file opens like any other, at
 * no cost that grows with it, and no query has to know of the old formats.
 */
#pragma once

#include "session/session.h"

/* Makes the session, whose file has that format, read like one of the present format. */
int migration_apply(struct session *session, int format, struct error *error);
