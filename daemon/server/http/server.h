/* The HTTP port: libmicrohttpd, driven by the event loop. */
#pragma once

#include <microhttpd.h>

#include "base/config/access.h"
#include "base/config/endpoint.h"
#include "server/service/service.h"

struct server_settings {
    struct endpoint endpoint;
    const char *tls_certificate, *tls_key; /* PEM text, or NULL */
    unsigned timeout_s;                    /* for a request to arrive, and for any silence */
};

struct server {
    sd_event *event;
    struct service *service;
    struct access *access;
    struct endpoint endpoint;
    struct MHD_Daemon *daemon;
    sd_event_source *source;
    struct alarm *turn, *sweep;
    struct jobs *store_jobs, *download_jobs, *lookup_jobs;
    int64_t timeout_ns;
    TAILQ_HEAD(, connection) awaited; /* those that owe a request, longest first */
    unsigned connections;
    unsigned readers;  /* requests under /sessions that are being served, or wait to be */
    unsigned lookups;  /* requests that wait for their users' groups */
    size_t body_bytes; /* held by all requests together */
    LIST_HEAD(, download) downloads;
};

/* Takes `access` over. */
int server_new(struct server **ret, sd_event *event, struct service *service,
               const struct server_settings *settings, struct access *access, struct error *error);
/* After service_shut_down(), if the event loop has run. */
void server_free(struct server *server);
DEFINE_AUTO(server)

/* Takes `access` over, even if it refuses it. */
int server_set_access(struct server *server, struct access *access, struct error *error);

void server_resume(struct server *server, struct MHD_Connection *connection);
