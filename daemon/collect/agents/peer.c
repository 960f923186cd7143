#include "collect/agents/peer.h"

#include "base/container.h"
#include "base/loop.h"
#include "base/params.h"
#include "base/text.h"
#include "collect/agents/catalog.h"
#include "proto/clock.h"
#include "proto/datagram.h"
#include "proto/hash.h"
#include "proto/redact.h"
#include "session/record/sources.h"

union message {
    uint32_t type;
    struct control_hello hello;
    struct control_window window;
    struct control_acknowledgement acknowledgement;
    struct control_request request;
    _Alignas(RECORD_ALIGN) char bytes[sizeof(struct control_request) + CONTROL_TEXT_MAX];
};

void peer_free(struct peer *peer)
{
    if (!peer)
        return;
    sd_event_source_disable_unref(peer->source);
    closep(&peer->fd);
    tracker_remove(&peer->tracked);
    arena_reader_free(peer->reader);
    json_decref(peer->facts);
    free(peer);
}

bool is_daemons_fact(const char *key)
{
    return container_owns_fact(key) || copies_own_fact(key);
}

static void keep_entry(void *context, enum catalog_kind kind, const char *key, const char *given)
{
    char value[CATALOG_VALUE_MAX + 1];
    struct peer *peer = context;
    json_t *facts = peer->facts;

    if (kind == CATALOG_NAME)
        tracker_note_name(&peer->tracked, key);
    if (kind != CATALOG_FACT || is_daemons_fact(key))
        return;
    redact_fact(value, sizeof(value), key, given);
    text_repair(value, strlen(value));
    if (!value[0])
        json_object_del(facts, key);
    else if (json_object_size(facts) < SOURCE_FACTS_MAX || json_object_get(facts, key))
        json_object_set_new(facts, key, json_string(value));
}

bool peer_read_facts(struct peer *peer)
{
    uint32_t start = peer->catalog_offset, end = arena_reader_catalog_size(peer->reader);
    AUTO_FREE char *entries = arena_reader_copy_catalog(peer->reader, start, end);
    bool is_sound = entries ? catalog_visit(entries, end - start, keep_entry, peer) : end == start;

    if (entries)
        peer->catalog_offset = end;
    if (entries || start == 0)
        tracker_note_facts(&peer->tracked, peer->facts);
    copies_update(peer);
    return is_sound;
}

const char *peer_fact(const struct peer *peer, const char *key, const char *fallback)
{
    return params_text(peer->facts, key, fallback);
}

uint64_t peer_instance(const struct peer *peer)
{
    return hash_text(hash_text(peer->credentials.uid, peer_fact(peer, "instance", "")),
                     facts_copy(peer->facts));
}

static int64_t own_clock_offset_ns(void)
{
    static int64_t offset_ns = UNKNOWN;

    if (offset_ns == UNKNOWN)
        offset_ns = time_namespace_offset_ns();
    return offset_ns;
}

int64_t peer_clock_offset_ns(const struct peer *peer)
{
    return (int64_t)((uint64_t)peer->hello.clock_offset_ns - (uint64_t)own_clock_offset_ns());
}

const char *peer_label(const struct peer *peer, char label[static PEER_LABEL_SIZE])
{
    const char *role = peer_fact(peer, "role", NULL), *rank = peer_fact(peer, "rank", NULL);

    snprintf(label, PEER_LABEL_SIZE, "pid %d (%.200s%s%.40s%s%.10s)", peer->credentials.pid,
             peer_fact(peer, "instance", "unnamed"), role ? ", " : "", role ?: "",
             rank ? ", rank " : "", rank ?: "");
    text_repair(label, strlen(label));
    return label;
}

static int take_hello(struct peer *peer, const struct control_hello *hello, size_t size, int *fd,
                      struct error *error)
{
    if (peer->reader || size < sizeof(*hello) || hello->tick_source > TICKS_COUNTER)
        return error_set(error, -EBADMSG, "bad_agent", "its greeting is malformed");
    if (hello->version > CONTROL_VERSION)
        return error_set(error, -EBADMSG, "bad_agent",
                         "it speaks protocol %u and this daemon %u; upgrade npuprofd",
                         hello->version, CONTROL_VERSION);

    int r = arena_reader_new(&peer->reader, TAKE_FD(*fd), hello->ring_size, error);
    if (r < 0)
        return r;
    peer->hello = *hello;

    struct container container = container_of(peer->credentials.pid);
    container_state_facts(&container, peer->facts);
    peer_read_facts(peer);
    peer->handlers->on_hello(peer->context, peer);
    return 0;
}

static void copy_name(char out[static CONTROL_INSTANCE_MAX], const char *name)
{
    char given[CONTROL_INSTANCE_MAX];

    text_copy_to(given, sizeof(given), name, strnlen(name, CONTROL_INSTANCE_MAX));
    redact(out, CONTROL_INSTANCE_MAX, given);
    text_repair(out, strlen(out));
}

/* The connection goes with the request, so this peer is over. */
static int take_window_request(struct peer *peer, const union message *message, size_t size,
                               int *file, struct error *error)
{
    if (peer->reader || size < sizeof(message->request))
        return error_set(error, -EBADMSG, "bad_agent", "its request is malformed");

    struct window_request request = {
        .type = message->type,
        .scope.uid = peer->credentials.uid,
        .parameters = message->bytes + sizeof(message->request),
        .parameters_size = size - sizeof(message->request),
        .sender = peer->credentials,
        .file = file,
    };
    copy_name(request.scope.instance, message->request.instance);
    copy_name(request.scope.copy, message->request.instance_id);
    peer->source = sd_event_source_disable_unref(peer->source);
    request.fd = TAKE_FD(peer->fd);
    peer->handlers->on_window_request(peer->context, &request);
    return -ECONNRESET;
}

static void note_kernels(struct peer *peer, const struct control_acknowledgement *answer,
                         size_t size)
{
    bool is_whole = size >= sizeof(*answer);

    peer->records_kernels = is_whole && answer->records_kernels;
    if (is_whole && answer->kernel_problem[0])
        text_copy_to(peer->kernel_problem, sizeof(peer->kernel_problem), answer->kernel_problem,
                     strnlen(answer->kernel_problem, sizeof(answer->kernel_problem)));
    else if (!is_whole && peer->is_asked_for_kernels)
        snprintf(peer->kernel_problem, sizeof(peer->kernel_problem),
                 "its agent is of an earlier release; upgrade npuprof in the engine");
}

static int take_from_agent(struct peer *peer, const union message *message, size_t size)
{
    if (message->type == CONTROL_FACTS_CHANGED) {
        peer_read_facts(peer);
        peer->handlers->on_facts(peer->context, peer);
    } else if (message->type == CONTROL_ACKNOWLEDGE && size >= CONTROL_WINDOW_SIZE_MIN &&
               message->window.window == peer->window && !peer->has_acknowledged &&
               !(message->window.detail & CONTROL_DETAIL_KERNELS) == !peer->is_asked_for_kernels) {
        peer->has_acknowledged = true;
        note_kernels(peer, &message->acknowledgement, size);
        peer->handlers->on_acknowledge(peer->context, peer);
    } else if (message->type == CONTROL_STACKS && size >= sizeof(struct control_stacks)) {
        peer_read_facts(peer);
        peer->handlers->on_stacks(peer->context, peer,
                                  message->bytes + sizeof(struct control_stacks),
                                  size - sizeof(struct control_stacks));
    }
    return 0;
}

/* -ECONNRESET, with no message, when the connection has simply ended. */
static int receive(struct peer *peer, struct error *error)
{
    static union message message; /* large, and only the event loop is ever here */
    AUTO_CLOSE int fd = -1;
    ssize_t size = datagram_receive(peer->fd, &message, sizeof(message), &fd);

    if (size == -EAGAIN || size == -EINTR)
        return 0;
    if (size <= 0)
        return -ECONNRESET;
    if ((size_t)size < sizeof(message.type) || (size_t)size > sizeof(message))
        return error_set(error, -EBADMSG, "bad_agent", "it sent a message of %zd bytes", size);
    if (message.type == CONTROL_HELLO)
        return take_hello(peer, &message.hello, size, &fd, error);
    if (message.type == CONTROL_OPEN_WINDOW || message.type == CONTROL_CLOSE_WINDOW ||
        message.type == CONTROL_FETCH_TABLE || message.type == CONTROL_OPERATOR_REPORT)
        return take_window_request(peer, &message, size, &fd, error);
    if (!peer->reader)
        return error_set(error, -EBADMSG, "bad_agent", "it did not start with a greeting");
    return take_from_agent(peer, &message, size);
}

/* One message a turn, so that a talkative peer holds up nobody. */
static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *context)
{
    struct peer *peer = context;
    struct error error;
    int r = receive(peer, &error);

    if (r < 0)
        peer->handlers->on_gone(peer->context, peer, r == -ECONNRESET ? NULL : error.message);
    return 0;
}

int peer_new(struct peer **ret, sd_event *event, int fd, const struct peer_handlers *handlers,
             void *context, struct error *error)
{
    AUTO_CLOSE int owned = fd;
    AUTO(peer) peer = malloc(sizeof(*peer));
    socklen_t size = sizeof(peer->credentials);

    if (!peer)
        return error_no_memory(error);
    *peer = (struct peer){
        .handlers = handlers,
        .context = context,
        .fd = TAKE_FD(owned),
        .connected_ns = monotonic_ns(),
        .facts = json_object(),
    };
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer->credentials, &size) < 0)
        return error_set(error, -errno, "bad_agent", "its identity cannot be read: %m");

    int r = sd_event_add_io(event, &peer->source, fd, EPOLLIN, on_readable, peer);
    if (r < 0)
        return loop_refused(r, error);

    *ret = TAKE(peer);
    return 0;
}

/* From the clock, so that an agent never meets a number again, even from the next daemon. */
static uint32_t new_window_number(void)
{
    static uint32_t latest;

    latest = latest ?: (uint32_t)(monotonic_ns() / NS_PER_US);
    latest = latest % (UINT32_MAX - 1) + 1;
    return latest;
}

void peer_set_window(struct peer *peer, bool is_recording, uint32_t detail)
{
    struct control_window message = { CONTROL_SET_WINDOW, .detail = detail };

    if (peer->sequence)
        message.window = peer->window ?: new_window_number();
    else if (is_recording)
        message.window = new_window_number();
    if (peer->sequence && !is_recording)
        message.detail |= CONTROL_DETAIL_RECORDER_ONLY;
    message.stack_hz = is_recording ? peer->window_stack_hz : peer->recorder_stack_hz;

    if (peer->window != message.window) {
        tracker_remove(&peer->tracked);
        peer->tracked.since_ns = monotonic_ns();
    }
    peer->window = message.window;
    peer->has_acknowledged = false;
    peer->is_asked_for_kernels = detail & CONTROL_DETAIL_KERNELS;
    if (datagram_send(peer->fd, &message, sizeof(message), -1) < 0)
        shutdown(peer->fd, SHUT_RDWR); /* it reconnects when it runs again */
}
