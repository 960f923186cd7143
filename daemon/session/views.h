/* The views of schema.sql over a session, whose own copies of them are not trusted. */
#pragma once

#include "session/session.h"

/* From now on, the views' names mean this release's definitions. */
int views_define(struct session *session, struct error *error);
