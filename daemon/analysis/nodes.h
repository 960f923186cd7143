/* The nodes of a merged session. */
#pragma once

#include "session/session.h"

/* In the order of their rows, each with its window and its clock. Empty unless it was merged. */
int nodes_list(struct session *session, json_t **ret, struct error *error);
