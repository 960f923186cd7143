#include "collect/capture/members.h"

#include "agent/npuprof.h"
#include "collect/capture/kernel_level.h"
#include "collect/capture/notes.h"
#include "proto/clock.h"

/* Each wake-up may take a core from the model; but a thread can fill a default ring in 6 ms. */
#define ROUND_INTERVAL_NS (5 * NS_PER_MS)
/* In a surge that leaves too little slack for a late wake-up, so rounds come faster. */
#define SURGE_INTERVAL_NS (250 * NS_PER_US)
#define SURGE_BYTES (192u << 10)
#define HEARTBEAT_NS (100 * NS_PER_MS)
#define SOURCES_MAX 16384
#define CATALOG_BYTES_MAX (128u << 20)

static void post_round(struct capture *capture, int64_t began_ns)
{
    capture->members.round_ns = began_ns;
    consumer_enqueue(capture->consumer, &(struct packet){ PACKET_ROUND, .time_ns = began_ns,
                                                          .ended = clock_pair_now() });
}

static void run_round(void *context)
{
    struct capture *capture = context;
    struct members *members = &capture->members;
    int64_t began_ns = monotonic_ns();
    struct member *member;
    size_t bytes = 0;

    TAILQ_FOREACH (member, &members->list, link)
        bytes += member_drain(member);
    if (bytes)
        members->rounds_owed = 2;
    if (members->rounds_owed || began_ns - members->round_ns >= HEARTBEAT_NS)
        post_round(capture, began_ns);
    members->rounds_owed -= members->rounds_owed > 0;
    alarm_set(members->round, bytes >= SURGE_BYTES ? SURGE_INTERVAL_NS
                              : members->count     ? ROUND_INTERVAL_NS
                                                   : HEARTBEAT_NS);
}

int members_init(struct capture *capture, struct error *error)
{
    TAILQ_INIT(&capture->members.list);
    return alarm_new(&capture->members.round, capture->shared->event, run_round, capture, error);
}

void members_clear(struct capture *capture)
{
    alarm_free(capture->members.round);
}

static bool has_vacancy(struct capture *capture)
{
    const struct members *members = &capture->members;

    if (members->sources < SOURCES_MAX && members->catalog_bytes < CATALOG_BYTES_MAX &&
        !consumer_is_swamped(capture->consumer))
        return true;
    capture_warn(capture, "too_many_processes",
                 "later processes are left out: a session takes %d, with %u MiB of names and facts",
                 SOURCES_MAX, CATALOG_BYTES_MAX >> 20);
    return false;
}

static bool admit(struct capture *capture, struct peer *peer, uint32_t source, bool is_played)
{
    struct members *members = &capture->members;
    uint32_t detail = capture->start.worker_spans ? NPUPROF_DETAIL_WORKER_SPANS : 0;

    if (orders_give(capture, peer, source))
        detail |= CONTROL_DETAIL_OPERATORS;
    if (kernel_level_asks(capture, peer))
        detail |= CONTROL_DETAIL_KERNELS;
    peer->window_stack_hz = capture->start.stack_hz;

    struct member *member = member_new(capture, capture->consumer, &capture->selection, peer,
                                       source, detail, is_played);
    if (!member)
        return false;
    if (detail & CONTROL_DETAIL_OPERATORS)
        consumer_enqueue(capture->consumer,
                         &(struct packet){ PACKET_FACT, source, .text = FACT_OPERATORS_STATE,
                                           .detail = "waiting" });
    members->sources += !is_played;
    members->count++;
    TAILQ_INSERT_TAIL(&members->list, member, link);
    member_set_device(member, sampler_device_of(capture->shared->sampler, peer->credentials.pid));
    alarm_set_at_latest(members->round, ROUND_INTERVAL_NS);
    return true;
}

bool members_offer(struct capture *capture, struct peer *peer)
{
    return capture_is_recording(capture) && !peer->member &&
           selection_has(&capture->selection, peer) && has_vacancy(capture) &&
           admit(capture, peer, capture->members.sources, false);
}

void members_gather(struct capture *capture)
{
    struct peer *peer;

    TAILQ_FOREACH (peer, listener_peers(capture->shared->listener), link) {
        if (peer->reader) /* they decide who is selected, and who gets an order */
            peer_read_facts(peer);
        if (peer->sequence && peer->sequence->source >= 0 && !peer->member)
            admit(capture, peer, (uint32_t)peer->sequence->source, true);
        else if (peer->reader)
            members_offer(capture, peer);
    }
    alarm_set_at_latest(capture->members.round, HEARTBEAT_NS);
}

void members_remove(struct capture *capture, struct member *member)
{
    struct members *members = &capture->members;

    if (capture_is_recording(capture))
        consumer_enqueue(capture->consumer,
                         &(struct packet){ PACKET_LEAVE, member->source, monotonic_ns() });
    TAILQ_REMOVE(&members->list, member, link);
    members->count--;
    members->rounds_owed = 2;
    members->catalog_bytes += member->peer->catalog_offset;
    member_free(member);
}

void members_tell_to_stop(struct capture *capture)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        peer_set_window(member->peer, false, 0);
}

void members_dismiss(struct capture *capture)
{
    int64_t began_ns = monotonic_ns();

    alarm_cancel(capture->members.round);
    for (struct member *member = TAILQ_FIRST(&capture->members.list), *next; member;
         member = next) {
        next = TAILQ_NEXT(member, link);
        members_remove(capture, member);
    }
    post_round(capture, began_ns);
}

bool members_have_acknowledged(const struct capture *capture)
{
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        if (!member->peer->has_acknowledged)
            return false;
    return true;
}

void members_name_latecomers(struct capture *capture, const char *action, const char *consequence)
{
    char label[PEER_LABEL_SIZE];
    struct member *member;

    TAILQ_FOREACH (member, &capture->members.list, link)
        if (!member->peer->has_acknowledged)
            capture_warn(capture, "agent_late", "%s did not answer the %s within %jd ms; %s",
                         peer_label(member->peer, label), action,
                         (intmax_t)(capture->shared->limits.agent_timeout_ns / NS_PER_MS),
                         consequence);
}

bool members_have_pid(const void *members, pid_t pid)
{
    struct member *member;

    TAILQ_FOREACH (member, &((const struct members *)members)->list, link)
        if (member->peer->credentials.pid == pid)
            return true;
    return false;
}
