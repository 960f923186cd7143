#include "server/http/caller.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <string.h>

#include "base/config/endpoint.h"

/* One end of a connection, in the form that the kernel takes. */
struct end {
    sa_family_t family; /* AF_INET for a mapped address too */
    in_port_t port;
    uint32_t address[4], interface;
};

/* What the kernel's table has of a socket. */
struct entry {
    uid_t uid;
    unsigned long inode;
};

union reply {
    struct nlmsghdr header;
    char bytes[1024];
};

static struct end unmapped(struct end end)
{
    if (end.family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(end.address))
        return end;
    return (struct end){ AF_INET, end.port, { end.address[3] } };
}

static struct end end_of(const struct endpoint *endpoint)
{
    const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)&endpoint->storage;
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)&endpoint->storage;

    if (endpoint->address.sa_family == AF_INET)
        return (struct end){ AF_INET, ipv4->sin_port, { ipv4->sin_addr.s_addr } };

    struct end end = { AF_INET6, ipv6->sin6_port, .interface = ipv6->sin6_scope_id };
    memcpy(end.address, &ipv6->sin6_addr, sizeof(end.address));
    return unmapped(end);
}

static bool read_ends(int fd, struct end *ret_ours, struct end *ret_theirs)
{
    struct endpoint ours = { .size = sizeof(ours.storage) }, theirs = ours;

    if (getsockname(fd, &ours.address, &ours.size) < 0 ||
        getpeername(fd, &theirs.address, &theirs.size) < 0)
        return false;
    *ret_ours = end_of(&ours);
    *ret_theirs = end_of(&theirs);
    return true;
}

/* The kernel has answered by the time that send() returns. */
static int ask_kernel(int protocol, const struct nlmsghdr *request, union reply *ret)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);

    if (fd < 0 || send(fd, request, request->nlmsg_len, 0) < 0 ||
        recv(fd, ret, sizeof(*ret), 0) < 0)
        return -errno;
    if (ret->header.nlmsg_type == NLMSG_ERROR)
        return ((const struct nlmsgerr *)NLMSG_DATA(&ret->header))->error ?: -EPROTO;
    return 0;
}

static bool is_loopback(const struct end *end)
{
    return end->family == AF_INET ? ntohl(end->address[0]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                                  : IN6_IS_ADDR_LOOPBACK(end->address);
}

static int is_routed_here(const struct end *end, bool *ret)
{
    size_t size = end->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr interface_header;
        uint32_t interface;
        struct rtattr address_header;
        uint32_t address[4];
    } request = {
        { sizeof(request) - sizeof(request.address) + size, RTM_GETROUTE, NLM_F_REQUEST },
        { end->family, .rtm_dst_len = 8 * size },
        { RTA_LENGTH(sizeof(request.interface)), RTA_OIF },
        end->interface,
        { RTA_LENGTH(size), RTA_DST },
    };
    union reply reply = { 0 };

    memcpy(request.address, end->address, size);

    int r = ask_kernel(NETLINK_ROUTE, &request.header, &reply);
    *ret = r == 0 && ((const struct rtmsg *)NLMSG_DATA(&reply.header))->rtm_type == RTN_LOCAL;
    return r == -ENETUNREACH || r == -EHOSTUNREACH ? 0 : r; /* as behind a VRF, so not ours */
}

static int look_up(const struct end *from, const struct end *to, struct entry *ret)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 socket;
    } request = {
        { sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
        { from->family, IPPROTO_TCP,
          .id = { from->port, to->port, .idiag_if = from->interface,
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };
    union reply reply = { 0 };
    const struct inet_diag_msg *found = NLMSG_DATA(&reply.header);

    memcpy(request.socket.id.idiag_src, from->address, sizeof(from->address));
    memcpy(request.socket.id.idiag_dst, to->address, sizeof(to->address));

    int r = ask_kernel(NETLINK_SOCK_DIAG, &request.header, &reply);
    if (r < 0)
        return r;
    if (found->id.idiag_dport != to->port) /* for want of the socket, a listener on its port */
        return -ENOENT;
    *ret = (struct entry){ found->idiag_uid, found->idiag_inode };
    return 0;
}

/* From ADDRESS:PORT in hexadecimal, where each word of the address is as it lies in memory. */
static bool is_end(const char *text, const struct end *wanted)
{
    size_t words = strcspn(text, ":") / 8;
    struct end end = { words == 1 ? AF_INET : AF_INET6 };

    for (size_t i = 0; i < words && i < LENGTH(end.address); i++)
        end.address[i] = strtoul(strncpy((char[9]){ 0 }, text + 8 * i, 8), NULL, 16);
    end.port = htons(strtoul(text + 8 * words + 1, NULL, 16));
    end = unmapped(end);
    return end.family == wanted->family && end.port == wanted->port &&
           memcmp(end.address, wanted->address, sizeof(end.address)) == 0;
}

static bool search_table(const char *path, const struct end *from, const struct end *to,
                         struct entry *ret)
{
    AUTO_FCLOSE FILE *table = fopen(path, "re");
    char line[256], local[40], remote[40], uid[16], inode[24];

    while (table && fgets(line, sizeof(line), table)) {
        if (sscanf(line, "%*s %38s %38s %*s %*s %*s %*s %15s %*s %23s", local, remote, uid,
                   inode) == 4 &&
            strchr(local, ':') && is_end(local, from) && is_end(remote, to)) {
            *ret = (struct entry){ strtoul(uid, NULL, 10), strtoul(inode, NULL, 10) };
            return true;
        }
    }
    return false;
}

/*
 * A kernel without the tcp_diag module, and qemu-user, cannot look even our own socket up. There
 * /proc has the same facts, at the cost of reading those of every socket.
 */
static bool find_entry(const struct end *theirs, const struct end *ours, struct entry *ret)
{
    if (look_up(theirs, ours, ret) == 0)
        return true;
    return look_up(ours, theirs, ret) < 0 && (search_table("/proc/net/tcp", theirs, ours, ret) ||
                                              search_table("/proc/net/tcp6", theirs, ours, ret));
}

static int unknown_caller(struct error *error)
{
    return error_set(error, -EPERM, "user_unknown",
                     "the kernel does not say whose connection this is; keep it open until the "
                     "answer has come, and use neither NAT nor a bound device; or set token_file");
}

int caller_identify(int fd, struct caller *ret, struct error *error)
{
    struct end ours, theirs;
    struct entry entry;

    if (!read_ends(fd, &ours, &theirs))
        return unknown_caller(error);

    ret->is_local = is_loopback(&theirs);

    int r = ret->is_local ? 0 : is_routed_here(&theirs, &ret->is_local);
    if (r < 0)
        return error_set(error, -EAGAIN, "user_unknown",
                         "npuprofd cannot ask the kernel who is calling: %s; allow it netlink "
                         "sockets, or set token_file",
                         strerror(-r));
    if (!ret->is_local)
        return 0;

    /*
     * A socket that its process has closed has no inode, and reads as root's. And after a reset,
     * which only our own end still shows, the same addresses may be another user's connection.
     */
    if (!find_entry(&theirs, &ours, &entry) || !entry.inode || !read_ends(fd, &ours, &theirs))
        return unknown_caller(error);
    ret->uid = entry.uid;
    return 0;
}
