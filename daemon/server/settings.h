/* The configuration file, the flags over it and the defaults under it, as the layers take them. */
#pragma once

#include "server/http/server.h"

struct settings {
    json_t *config; /* owns the texts that the two below point to */
    struct service_settings service;
    struct server_settings server;
    struct access *access;
    char *tls_certificate, *tls_key;
};

/* With `path` NULL, the installed file is read if there is one. `flags` has the same keys. */
int settings_new(struct settings **ret, const char *path, json_t *flags, struct error *error);
void settings_free(struct settings *settings);
DEFINE_AUTO(settings)

/* A setting that differs between the two and takes a restart, or NULL. */
const char *settings_need_restart(const struct settings *running, const struct settings *fresh);
