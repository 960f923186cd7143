/* One message on a SOCK_SEQPACKET socket, with at most one descriptor. */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union datagram_rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

/* `fd` may be -1. Returns 0 or a negative errno, and never raises SIGPIPE. */
static inline int datagram_send(int socket, const void *data, size_t size, int fd)
{
    union datagram_rights rights = { .space = { 0 } };
    struct msghdr message = { .msg_iov = &(struct iovec){ (void *)data, size }, .msg_iovlen = 1 };

    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.space + CMSG_LEN(0), &fd, sizeof(fd));
        message.msg_control = &rights;
        message.msg_controllen = sizeof(rights);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/*
 * Returns the message's whole size, which may exceed `size`; 0 at the end; or a negative errno.
 * `ret_fd` is -1 if no descriptor came.
 */
static inline ssize_t datagram_receive(int socket, void *data, size_t size, int *ret_fd)
{
    union datagram_rights rights = { .space = { 0 } };
    struct msghdr message = {
        .msg_iov = &(struct iovec){ data, size },
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = CMSG_LEN(sizeof(int)), /* the kernel closes those that do not fit */
    };
    ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);

    *ret_fd = -1;
    if (received < 0)
        return -errno;
    if (rights.header.cmsg_len == CMSG_LEN(sizeof(int)) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(ret_fd, rights.space + CMSG_LEN(0), sizeof(int));
    return received;
}
