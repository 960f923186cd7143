/* What --nodes names: a list of addresses, a file of them, or a DNS name that has many. */
#pragma once

#include "base/vector.h"
#include "cli/remote/client.h"

struct listed_node {
    char *name;
    struct client_target target;
};

typedef VECTOR(struct listed_node) node_list;

/* Gives at least one node. Clear it in either case. */
int node_list_read(node_list *ret, const char *text, struct error *error);
void node_list_clear(node_list *nodes);
