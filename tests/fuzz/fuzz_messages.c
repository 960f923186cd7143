/* What arrives on the agents' socket. Each step is a datagram; its tag picks a descriptor. */
#include <fcntl.h>
#include <sys/mman.h>

#include "collect/agents/stack_poll.h"
#include "proto/datagram.h"
#include "server/service/call.h"
#include "session/start.h"
#include "tests/fuzz/fuzz.h"

static void on_news(UNUSED void *context, struct peer *peer)
{
    char label[PEER_LABEL_SIZE];
    json_auto_t *text = json_string(peer_label(peer, label));

    REQUIRE(peer->reader && text);
    peer_set_window(peer, false, 0);
}

static void on_window_request(UNUSED void *context, const struct window_request *request)
{
    json_auto_t *scope = json_pack("[s, s]", request->scope.instance, request->scope.copy);
    struct error error = { 0 };
    struct call call;

    REQUIRE(scope && request->scope.uid == getuid() && call_init(&call, NULL));
    require_explained(call_read_json(&call, (struct param_tables)PARAM_TABLES(window_params),
                                     request->parameters, request->parameters_size, &error),
                      &error);
    call_clear(&call);
    close(request->fd);
}

static void keep_stacks(void *context, json_t *result)
{
    *(json_t **)context = result;
}

static void on_stacks(UNUSED void *context, struct peer *peer, const char *records, size_t size)
{
    struct peers peers = TAILQ_HEAD_INITIALIZER(peers);
    struct stack_polls polls = { 0 };
    json_auto_t *result = NULL;
    struct stack_query query = { .answer = keep_stacks, .context = &result };
    sd_event *event; /* the peer's own is running */
    struct error error;

    json_object_set_new(peer->facts, FACT_REPORTS_STACKS, json_string("true"));
    TAILQ_INSERT_TAIL(&peers, peer, link);
    REQUIRE(sd_event_new(&event) >= 0);
    REQUIRE(stack_polls_start(&polls, event, &peers, &query, &error) == 0);
    stack_polls_take(&polls, peer, records, size);
    while (!LIST_EMPTY(&polls))
        sd_event_run(event, UINT64_MAX);
    sd_event_unref(event);
    REQUIRE(result);
}

static void on_gone(void *context, struct peer *peer, UNUSED const char *problem)
{
    peer_free(peer);
    *(struct peer **)context = NULL;
}

/* The message doubles as the catalog. */
static int make_arena(const struct step *step)
{
    int fd = step->tag & 1 ? memfd_create("arena", MFD_ALLOW_SEALING) : -1;
    uint32_t used = step->size;

    if (fd < 0)
        return -1;
    REQUIRE(ftruncate(fd, step->tag & 2 ? 4096 : (off_t)arena_size(RING_SIZE_MIN)) == 0);
    if (step->tag & 4) {
        REQUIRE(pwrite(fd, step->bytes, used, ARENA_CATALOG_OFFSET) >= 0);
        REQUIRE(pwrite(fd, &used, sizeof(used), offsetof(struct arena, catalog_used)) > 0);
    }
    fcntl(fd, F_ADD_SEALS, step->tag >> 3 ^ F_SEAL_SHRINK);
    return fd;
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 16; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void converse(sd_event *event, struct steps steps)
{
    static const struct peer_handlers handlers = { on_news,           on_news, on_news,
                                                   on_window_request, on_gone, on_stacks };
    AUTO(peer) peer = NULL;
    struct error error;
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    REQUIRE(peer_new(&peer, event, ends[0], &handlers, &peer, &error) == 0);
    for (struct step step; peer && steps_next(&steps, &step);) {
        AUTO_CLOSE int arena = make_arena(&step);

        datagram_send(ends[1], step.bytes, step.size, arena);
        sd_event_run(event, 0);
    }
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static sd_event *event;

    REQUIRE(event || sd_event_new(&event) >= 0);

    int descriptors = count_descriptors();
    converse(event, (struct steps){ data, data + size });
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
