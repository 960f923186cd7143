/* One HTTP request and its reply. */
#pragma once

#include "output/product.h"
#include "server/http/server.h"
#include "session/start.h"

#define BODY_SIZE_MAX (4u << 20) /* a load tester's longest prompts fit */
#define PATH_SESSION_SIZE (WINDOW_TEXT_MAX + 2)

struct exchange {
    struct call call;
    struct server *server;
    struct MHD_Connection *connection;
    const struct route *route;
    const struct product *product;
    char session[PATH_SESSION_SIZE]; /* the {id} of the path; too long a one stays too long */
    char allow[32];                  /* for a 405 */
    VECTOR(char) body;
    bool has_stranger; /* a local user whose groups have yet to be read */
    uid_t uid;         /* of a local user */
    int refusal;       /* found while the body was arriving */
    struct error error;
    bool is_dispatched, is_reader, is_suspended, is_replied;
    unsigned status;
    struct MHD_Response *response; /* NULL after a reply means that there was no memory */
};

/* NULL without memory. */
struct exchange *exchange_new(struct server *server, struct MHD_Connection *connection,
                              const char *method, const char *url);
void exchange_free(struct exchange *exchange);

/* For the library's three kinds of call: the headers, each piece of the body, and from then on. */
enum MHD_Result exchange_begin(struct exchange *exchange);
void exchange_add_body(struct exchange *exchange, const char *bytes, size_t size);
enum MHD_Result exchange_proceed(struct exchange *exchange);

/* A handler replies once, now or later: by one of these, or by finishing the request's call. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *content_type,
                    struct MHD_Response *response);
void exchange_reply_product(struct exchange *exchange, const struct product *product,
                            struct MHD_Response *response);
/* These take over `text`, which is from malloc(). */
void exchange_reply_text(struct exchange *exchange, unsigned status, const char *content_type,
                         char *text, size_t size);
void exchange_reply_json_text(struct exchange *exchange, unsigned status, char *text, size_t size);
