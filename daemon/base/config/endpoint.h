/* The address that HTTP listens on. */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "base/error.h"

#define ENDPOINT_TEXT_SIZE 80

struct endpoint {
    union {
        struct sockaddr address;
        struct sockaddr_storage storage;
    };
    socklen_t size;
};

/* From ADDRESS:PORT or [ADDRESS]:PORT. Port 0 asks for a free one. */
int endpoint_parse(struct endpoint *ret, const char *text, struct error *error);
const char *endpoint_format(const struct endpoint *endpoint, char text[static ENDPOINT_TEXT_SIZE]);

/* Returns the socket, and fills in the port. */
int endpoint_listen(struct endpoint *endpoint, struct error *error);
