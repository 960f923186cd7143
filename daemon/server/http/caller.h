/* Who is at the other end of a TCP connection, as the kernel has it. It never waits. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct caller {
    bool is_local; /* it has an address of this host, loopback or not */
    uid_t uid;     /* if so, who made its socket */
};

/* Fails if the caller is local and no longer holds its socket. */
int caller_identify(int fd, struct caller *ret, struct error *error);
