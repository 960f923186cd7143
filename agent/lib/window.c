/* Asks the daemon for a window on this instance, over a connection of its own. */
#include <poll.h>
#include <stdlib.h>

#include "agent.h"
#include "proto/clock.h"
#include "proto/datagram.h"
#include "proxy.h"

#define ANSWER_TIMEOUT_S 30

static int connect_to_daemon(int fd)
{
    struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };
    struct sockaddr_un address;
    int r = link_get_address(&address);

    if (r < 0)
        return r;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

static int send_request(int fd, enum control_type type, const char *parameters, int file)
{
    size_t size = strlen(parameters);

    if (size > CONTROL_TEXT_MAX)
        return -E2BIG;

    struct control_request *request = calloc(1, sizeof(*request) + size + 1);
    if (!request)
        return -ENOMEM;
    request->type = type;
    request->version = CONTROL_VERSION;
    link_name_instance(NULL);
    catalog_get_fact("instance", request->instance, sizeof(request->instance));
    catalog_get_fact("instance_id", request->instance_id, sizeof(request->instance_id));
    memcpy(request + 1, parameters, size + 1);

    int r = datagram_send(fd, request, sizeof(*request) + size, file);
    free(request);
    return r;
}

/* By a deadline, which a program's own timer signals cannot put off. */
static ssize_t wait_for_reply(int fd)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_S * NS_PER_S, left_ms;

    do {
        left_ms = (deadline_ns - monotonic_ns()) / NS_PER_MS;
        if (left_ms <= 0)
            return -ETIMEDOUT;
    } while (poll(&(struct pollfd){ fd, POLLIN }, 1, (int)left_ms) <= 0);

    ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
    return size < (ssize_t)sizeof(struct control_reply) ? -ECONNRESET : size;
}

static int receive_reply(int fd, struct npuprof_reply *reply)
{
    struct control_reply header;
    ssize_t size = wait_for_reply(fd);

    if (size < 0)
        return (int)size;

    char *buffer = calloc(1, size + 1);
    if (!buffer)
        return -ENOMEM;
    if (datagram_receive(fd, buffer, size, &reply->session_fd) != size) {
        free(buffer);
        return -ECONNRESET;
    }
    memcpy(&header, buffer, sizeof(header));
    reply->http_status = (int)header.http_status;
    reply->json = memmove(buffer, buffer + sizeof(header), size + 1 - sizeof(header));
    return 0;
}

static int ask(enum control_type type, const char *parameters, int file,
               struct npuprof_reply *reply)
{
    if (!reply)
        return -EINVAL;
    *reply = (struct npuprof_reply){ .session_fd = -1 };

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;

    int r = connect_to_daemon(fd) ?: send_request(fd, type, parameters, file) ?: receive_reply(fd, reply);
    close(fd);
    return r;
}

int npuprof_window_open(const char *parameters, struct npuprof_reply *reply)
{
    return ask(CONTROL_OPEN_WINDOW, parameters ?: "", -1, reply);
}

int npuprof_window_close(struct npuprof_reply *reply)
{
    return ask(CONTROL_CLOSE_WINDOW, "", -1, reply);
}

int proxy_fetch_table(const char *parameters, struct npuprof_reply *reply)
{
    return ask(CONTROL_FETCH_TABLE, parameters, -1, reply);
}

int proxy_report_order(const char *parameters, int file, struct npuprof_reply *reply)
{
    return ask(CONTROL_OPERATOR_REPORT, parameters, file, reply);
}
