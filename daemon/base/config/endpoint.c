#include "base/config/endpoint.h"

#include <stdint.h>
#include <string.h>

static bool is_port(const char *text)
{
    size_t digits = strspn(text, "0123456789");

    return digits > 0 && digits <= 5 && !text[digits] && strtol(text, NULL, 10) <= UINT16_MAX;
}

int endpoint_parse(struct endpoint *ret, const char *text, struct error *error)
{
    const char *colon = strrchr(text, ':');
    struct addrinfo *found;
    char host[256];

    if (!colon || colon == text || !is_port(colon + 1))
        return error_set(error, -EINVAL, "configuration",
                         "'listen' must be ADDRESS:PORT, such as 127.0.0.1:9910, not '%s'", text);

    bool is_bracketed = text[0] == '[' && colon[-1] == ']';
    snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * is_bracketed,
             text + is_bracketed);

    /* Clients differ on which loopback address that name means, but all try this one. */
    int status = getaddrinfo(
        strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, colon + 1,
        &(struct addrinfo){ .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV }, &found);
    if (status != 0)
        return error_set(error, -EINVAL, "configuration", "cannot listen on '%s': %s", host,
                         gai_strerror(status));
    ret->size = found->ai_addrlen;
    memcpy(&ret->storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

const char *endpoint_format(const struct endpoint *endpoint, char text[static ENDPOINT_TEXT_SIZE])
{
    char host[64] = "", port[8] = "";

    getnameinfo(&endpoint->address, endpoint->size, host, sizeof(host), port, sizeof(port),
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ENDPOINT_TEXT_SIZE,
             endpoint->address.sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return text;
}

int endpoint_listen(struct endpoint *endpoint, struct error *error)
{
    AUTO_CLOSE int fd =
        socket(endpoint->address.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    char text[ENDPOINT_TEXT_SIZE];

    endpoint_format(endpoint, text);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &endpoint->address, endpoint->size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &endpoint->address, &endpoint->size) < 0)
        return error_set(error, -errno, "listen",
                         "cannot listen on %s: %m; %sgive another --listen", text,
                         errno == EADDRINUSE ? "stop what is using that port, or " : "");
    return TAKE_FD(fd);
}
