/* Calls to the daemon at $NPUPROF_URL, with $NPUPROF_TOKEN. Its errors become ours. */
#pragma once

#include <curl/curl.h>
#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

#define CLIENT_DEFAULT_URL "http://127.0.0.1:9910"

/* Where calls go, and how long they may take. What is NULL comes from the environment. */
struct client_target {
    char *url, *token;
    char *connect_to;    /* as curl's --connect-to */
    int64_t patience_ns; /* for a whole call, or each silence of a download; 0 waits for minutes */
};

/* Sends the calls below there instead. NULL goes back to the environment. */
void client_aim(const struct client_target *target);
const char *client_url(void);

/* `params`, which may be NULL, go in the body of a POST and in the query of anything else. */
int client_call(const char *method, const char *route, const json_t *params, json_t **ret,
                struct error *error);

/* As that, for /sessions/ID and then `suffix`. */
int client_call_session(const char *method, const char *id, const char *suffix,
                        const json_t *params, json_t **ret, struct error *error);

/* Writes the session's file to `out`. */
int client_download_session(const char *id, FILE *out, struct error *error);

/* /sessions/ID and then `suffix`, from malloc(), if the id is safe to put there. */
int client_session_route(char **ret, const char *id, const char *suffix, struct error *error);

/* What all of the command's HTTP has in common. `url` must outlive the transfer. */
void client_set_up_curl(CURL *curl, CURLU *url);

/* Calls to many daemons at once, on one thread. Connections are kept from one call to the next. */
struct client_pool;

/* Runs on while a laptop sleeps, as the nodes' clocks do. */
#define CLIENT_CLOCK CLOCK_BOOTTIME

struct client_reply {
    int result; /* -EREMOTEIO if the daemon refused */
    struct error error;
    json_t *body;                 /* NULL after a failure, and for a download */
    int64_t sent_ns, received_ns; /* the daemon made its answer between these */
};

typedef void client_callback(void *context, const struct client_reply *reply);

struct client_request {
    const struct client_target *target; /* must last until `done` */
    const char *method, *route;
    const json_t *params;
    FILE *download; /* takes a good answer; or NULL */
    client_callback *done;
    void *context;
};

int client_pool_new(struct client_pool **ret, size_t targets, struct error *error);
void client_pool_free(struct client_pool *pool);

/* `done` is called exactly once, and may send more. */
void client_pool_send(struct client_pool *pool, const struct client_request *request);
/* Until no call is left. */
int client_pool_run(struct client_pool *pool, struct error *error);
