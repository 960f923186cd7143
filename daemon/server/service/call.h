/* A request that will be answered later, whether it came by HTTP or from an engine. */
#pragma once

#include <jansson.h>

#include "base/params.h"

struct call {
    json_t *params;
    json_t *warnings; /* about the request itself */
    int client_fd;    /* the socket that it came by */
    bool wants_file;  /* a stop should also open the session's file */
    int session_fd;   /* then this, which `answer` takes over; otherwise -1 */
    /* Called once, on the event loop. Takes `body` over; the call may be gone afterwards. */
    void (*answer)(struct call *call, unsigned http_status, json_t *body);
};

#define error_shutting_down(error)             \
    error_set(error, -EAGAIN, "shutting_down", \
              "npuprofd is shutting down; try again when it is back")

/* False without memory. */
bool call_init(struct call *call,
               void (*answer)(struct call *call, unsigned http_status, json_t *body));
void call_clear(struct call *call);

/* Reads a JSON object. A field that is in none of the tables is a warning. */
int call_read_json(struct call *call, struct param_tables tables, const char *text, size_t size,
                   struct error *error);
/* Reads a body that is a JSON object, a form, or blank. `text` is terminated, and overwritten. */
int call_read_body(struct call *call, struct param_tables tables, char *text, size_t size,
                   struct error *error);

/* Answers 200 with `body`, which it takes over, or with the error if `r` is negative. */
void call_finish(struct call *call, int r, json_t *body, const struct error *error);
