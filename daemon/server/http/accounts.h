/*
 * Whether a user is in a group, as the host's accounts have it now. The name service may be slow,
 * so never call this on the event loop; and its answers are static, so only on one thread at a
 * time.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/error.h"

/* `groups` is an array of names. The error ends with the command that would make `uid` a member. */
int accounts_check_member(uid_t uid, const json_t *groups, struct error *error);
