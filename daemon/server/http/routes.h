/* The API as a table. proto/openapi.json describes the same, and a test holds the two together. */
#pragma once

#include "server/http/exchange.h"

/* Who may call a route, of those whose address is allowed. */
enum audience {
    AUDIENCE_OPERATORS, /* with the token; if none is set, the local users who are allowed */
    AUDIENCE_MONITORS,  /* with the token; if none is set, anyone */
    AUDIENCE_ANYONE,
};

struct route {
    const char *method;
    const char *path; /* {id} is a session, and {product} a row of export/product.h */
    void (*handle)(struct exchange *exchange);
    struct param_tables params;
    enum audience audience;
};

/* Ends with a row that has no path. */
extern const struct route routes[];

/* Sets the request's route, session and product. */
int routes_match(struct exchange *exchange, const char *method, const char *url,
                 struct error *error);
struct param_tables routes_params(const struct exchange *exchange);
