/*
 * protocol-1-agent SOCKET: an agent as the first release built it, which every later daemon must
 * serve. It opens a window on its own instance, records one event of each kind, closes the window,
 * and prints the two replies.
 *
 * Never change this file to suit a daemon. It includes nothing of npuprof's, and spells out each
 * number and offset, so that it stays as it is when proto/ moves on.
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define RING_SIZE 65536
#define ARENA_SIZE ((2 << 20) + 256 * RING_SIZE)
#define CATALOG (1 << 20)
#define RING_1 (128 + 1408) /* the second ring, so that the distance between two is held too */
#define RING_1_DATA ((2 << 20) + RING_SIZE)
#define UNKNOWN UINT32_MAX
#define MS UINT64_C(1000000)

static char *arena, *out;
static uint32_t events;

#define PUT(type, ...) put((type[]){ __VA_ARGS__ }, sizeof((type[]){ __VA_ARGS__ }))
#define FIELD(type, offset) ((type *)(arena + (offset)))

static void put(const void *bytes, size_t size)
{
    out = (char *)memcpy(out, bytes, size) + size;
}

static void put_entry(uint8_t kind, const char *key, const char *value)
{
    PUT(uint8_t, kind, strlen(key));
    PUT(uint16_t, strlen(value));
    put(key, strlen(key));
    put(value, strlen(value));
}

static int make_arena(void)
{
    int fd = memfd_create("npuprof", MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, ARENA_SIZE) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        err(1, "memfd");
    arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (arena == MAP_FAILED)
        err(1, "mmap");

    out = arena + CATALOG;
    put_entry(1, "forward", "");
    put_entry(1, "load", "");
    put_entry(1, "size", "");
    put_entry(1, "note", "");
    put_entry(2, "instance", "first-release");
    put_entry(2, "role", "worker");
    put_entry(2, "rank", "3");
    *FIELD(uint32_t, 4) = out - (arena + CATALOG);
    return fd;
}

static void put_event(uint32_t kind, uint32_t size, uint32_t argument)
{
    PUT(uint32_t, size << 8 | kind, argument);
    events++;
}

static void put_request(uint32_t event, uint64_t time, uint32_t input, uint32_t output)
{
    put_event(6, 64, event);
    PUT(uint64_t, time, time, 0);
    PUT(uint32_t, input, output, input == UNKNOWN ? UNKNOWN : 16);
    PUT(uint16_t, 2, event == 3 ? 4 : 0, 0, 0, 0, 0);
    put("r1stop\0", 8);
}

static void put_tokens(uint64_t time, uint32_t count)
{
    put_event(7, 40, 1);
    PUT(uint64_t, time, time);
    PUT(uint32_t, count, 2);
    put("r1\0\0\0\0\0", 8);
}

static void put_batch(uint64_t start, uint64_t end)
{
    put_event(8, 88, 1);
    PUT(uint64_t, start, start, 1234, 77);
    PUT(double, 0.25);
    PUT(uint32_t, 0, 1, 5, 640, 4, 2);
    PUT(uint32_t, 84, 100);
    PUT(uint16_t, 1, 2);
    put("r1\0", 4);

    put_event(9, 32, 3);
    PUT(uint64_t, end, end, 1234);
}

static void put_spans(uint64_t t)
{
    put_event(3, 24, 1);
    PUT(uint64_t, t + 2 * MS, t + 5 * MS);

    put_event(4, 80, 2);
    PUT(uint64_t, t, t + MS);
    PUT(uint32_t, 3, 0);
    PUT(int64_t, -7);
    PUT(uint32_t, 2, 1);
    PUT(double, 0.5);
    PUT(uint32_t, 4, 2);
    PUT(uint64_t, 4);
    put("text\0\0\0", 8);

    put_event(5, 24, 2);
    PUT(uint64_t, t + MS);
    PUT(double, 2.5);
}

static void record(uint32_t window)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    usleep(20000); /* until all that follows is in the past */

    uint64_t t = now.tv_sec * 1000 * MS + now.tv_nsec;
    out = arena + RING_1_DATA;
    PUT(uint32_t, 24 << 8 | 2, 4242);
    put("model-thread\0\0\0", 16);
    put_spans(t);
    PUT(uint32_t, 16 << 8 | 1, 0, 0, 0);
    put_request(0, t, 100, UNKNOWN);
    put_request(1, t + 2 * MS, UNKNOWN, UNKNOWN);
    put_batch(t + 2 * MS, t + 6 * MS);
    put_tokens(t + 7 * MS, 1);
    put_request(2, t + 8 * MS, UNKNOWN, UNKNOWN);
    put_tokens(t + 13 * MS, 2);
    put_request(3, t + 14 * MS, UNKNOWN, 3);

    __atomic_store_n(FIELD(uint32_t, 0), 2, __ATOMIC_RELEASE);
    __atomic_store_n(FIELD(uint64_t, RING_1),
                     (uint64_t)events << 32 | (out - (arena + RING_1_DATA)), __ATOMIC_RELEASE);
    *FIELD(uint64_t, 8 + 1 * 8) = 2;          /* dropped for want of a ring */
    *FIELD(uint64_t, RING_1 + 8 + 0 * 8) = 5; /* and for a full one */

    out = arena + RING_1 + 128; /* a span that is still open */
    PUT(uint32_t, window, 4242, 1, 0);
    PUT(uint64_t, t + 15 * MS);
    PUT(uint32_t, 1);
}

static int connect_to(const char *path)
{
    struct sockaddr_un address = { AF_UNIX };
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "connect");
    return fd;
}

static void greet(int link, int arena_fd)
{
    uint32_t hello[] = { 1, 1, RING_SIZE, 0, 0, 0 };
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } rights = { { .cmsg_len = CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
    struct msghdr message = { .msg_iov = &(struct iovec){ hello, sizeof(hello) },
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = sizeof(rights) };

    memcpy(rights.space + CMSG_LEN(0), &arena_fd, sizeof(arena_fd));
    if (sendmsg(link, &message, 0) < 0)
        err(1, "hello");
}

/* Acknowledges the daemon's next word on the window, and returns it. */
static uint32_t obey(int link)
{
    uint32_t message[3] = { 0 };

    while (message[0] != 2)
        if (recv(link, message, sizeof(message), 0) <= 0)
            errx(1, "the daemon hung up");
    message[0] = 3;
    send(link, message, sizeof(message), 0);
    return message[1];
}

static uint32_t ask_for_window(const char *path, int link, uint32_t type, const char *parameters)
{
    static char message[1 << 20];
    int fd = connect_to(path);
    uint32_t head[2];

    out = memset(message, 0, 520);
    PUT(uint32_t, type, 1);
    put("first-release", 13);
    out = message + 520;
    put(parameters, strlen(parameters));
    send(fd, message, out - message, 0);

    uint32_t window = obey(link);
    ssize_t size = recv(fd, message, sizeof(message), 0);
    memcpy(head, message, sizeof(head));
    if (size < 8 || head[0] != 7 || head[1] != 200)
        errx(1, "refused: %s", message + 8);
    printf("%.*s\n", (int)size - 8, message + 8);
    close(fd);
    return window;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: protocol-1-agent SOCKET");

    int link = connect_to(argv[1]);
    greet(link, make_arena());
    if (obey(link) != 0)
        errx(1, "a window is open already");
    record(ask_for_window(argv[1], link, 5, "{\"name\": \"then\"}"));
    ask_for_window(argv[1], link, 6, "");
    if (*FIELD(uint32_t, RING_1 + 1280) != *FIELD(uint32_t, RING_1))
        errx(1, "the ring's tail has not reached its head");
    return 0;
}
