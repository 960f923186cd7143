/* With no token, which of this host's users get in: root, the daemon's own, and allow_groups. */
#pragma once

#include "server/http/exchange.h"

/* As the headers arrive. Sets `has_stranger` if only the caller's groups can tell. */
int local_users_check(struct exchange *exchange, struct error *error);

/* Reads the stranger's groups, sets the refusal if they will not do, and then calls `proceed`. */
void local_users_check_groups(struct exchange *exchange,
                              void (*proceed)(struct exchange *exchange));
