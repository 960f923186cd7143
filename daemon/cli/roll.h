/* What --nodes names: a list of addresses, a file of them, or a DNS name that has many. */
#pragma once

#include "base/vector.h"
#include "cli/client.h"

struct roll_entry {
    char *name;
    struct client_target target;
};

typedef VECTOR(struct roll_entry) roll;

/* Gives at least one node. Clear it in either case. */
int roll_read(roll *ret, const char *text, struct error *error);
void roll_clear(roll *nodes);
