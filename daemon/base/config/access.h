/* Who may talk to the HTTP port. */
#pragma once

#include <jansson.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "base/error.h"

struct access;

/* `token` may be NULL. `config` has allow_from, allow_hosts and allow_groups, or is NULL. */
int access_new(struct access **ret, const char *token, const json_t *config, struct error *error);
void access_free(struct access *access);
DEFINE_AUTO(access)

bool access_has_token(const struct access *access);
/* An array of names. */
const json_t *access_groups(const struct access *access);

/* Whether `text` is an address, or a network such as 10.0.0.0/8. */
bool access_is_network(const char *text);

/* Refuses to let a port that others can reach go unguarded. */
int access_check_exposure(const struct access *access, const struct sockaddr *listening,
                          struct error *error);

/* Headers that were not sent are NULL. */
struct visitor {
    const struct sockaddr *address;
    const char *host, *origin, *fetch_site, *authorization;
};

int access_check(const struct access *access, const struct visitor *visitor, bool needs_token,
                 struct error *error);
