#include "capture/member.h"

#include "proto/clock.h"

#define POST(member, ...) \
    scribe_post((member)->scribe, &(struct parcel){ __VA_ARGS__, .source = (member)->source })

static int64_t own_clock_offset_ns(void)
{
    static int64_t offset_ns = UNKNOWN;

    if (offset_ns == UNKNOWN)
        offset_ns = time_namespace_offset_ns();
    return offset_ns;
}

static void post_entry(void *context, enum catalog_kind kind, const char *key, const char *value)
{
    struct member *member = context;

    if (kind == CATALOG_NAME || kind == CATALOG_FACT)
        POST(member, .type = kind == CATALOG_NAME ? PARCEL_NAME : PARCEL_FACT, .text = key,
             .detail = value);
}

static bool read_catalog(struct member *member)
{
    return tap_read_catalog(member->peer->tap, &member->catalog_offset, post_entry, member);
}

static void give_up(struct member *member)
{
    char label[PEER_LABEL_SIZE];
    struct error warning;

    member->is_damaged = true;
    error_write(&warning, "damaged_ring",
                "%s wrote over its shared memory; its later events are lost, and cannot be counted",
                peer_label(member->peer, label));
    POST(member, .type = PARCEL_WARNING, .text = warning.code, .detail = warning.message);
}

struct member *member_new(struct capture *capture, struct scribe *scribe, struct peer *peer,
                          uint32_t source, uint32_t detail)
{
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return NULL;
    tap_rewind(peer->tap);
    peer_set_window(peer, true, detail);
    *member = (struct member){ capture, scribe, peer, source, peer->window, .device = -1 };
    peer->member = member;

    POST(member, .type = PARCEL_JOIN, .time_ns = monotonic_ns(),
         .join = {
             .pid = peer->credentials.pid,
             .has_counter_ticks = peer->hello.tick_source == TICKS_COUNTER,
             .clock_offset_ns =
                 (int64_t)((uint64_t)peer->hello.clock_offset_ns - (uint64_t)own_clock_offset_ns()),
         });
    if (!read_catalog(member))
        give_up(member);
    return member;
}

static void post_drops(struct member *member, int cause, int64_t events)
{
    if (events)
        POST(member, .type = PARCEL_DROPS, .drops = { cause, events });
}

/* With no room, events wait in the ring; if that fills, the agent counts what it drops. */
static int drain_ring(struct member *member, uint32_t ring, bool is_last)
{
    bool has_room = scribe_has_room(member->scribe, member->source, is_last);
    struct segment *segment = NULL;
    int64_t events;

    if (!has_room && !is_last)
        return 0;

    int r = tap_drain(member->peer->tap, ring, has_room ? &segment : NULL, &events);
    if (r > 0 && segment)
        POST(member, .type = PARCEL_SEGMENT, .segment = segment, .size = segment->size);
    else if (r > 0)
        post_drops(member, DROP_BACKLOG, events);
    return r;
}

static bool read_drops(struct member *member)
{
    int64_t drops[AGENT_DROP_SLOTS];

    if (!tap_take_drops(member->peer->tap, drops))
        return false;
    for (int cause = 0; cause < AGENT_DROP_SLOTS; cause++)
        post_drops(member, cause < AGENT_DROP_COUNT ? cause : DROP_OTHER, drops[cause]);
    return true;
}

static bool drain(struct member *member, bool is_last)
{
    bool had_events = false, is_whole = true;

    if (member->is_damaged)
        return false;
    for (uint32_t ring = 0, count = tap_rings(member->peer->tap); is_whole && ring < count;
         ring++) {
        int r = drain_ring(member, ring, is_last);

        had_events |= r > 0;
        is_whole = r >= 0;
    }
    /* The catalog after the rings: then it has every name that their records use. */
    if (!read_catalog(member) || !is_whole || !read_drops(member))
        give_up(member);
    return had_events;
}

bool member_drain(struct member *member)
{
    return drain(member, false);
}

static void post_unended_spans(struct member *member)
{
    struct unended_span spans[RING_DEPTH];
    struct tap *tap = member->peer->tap;

    for (uint32_t ring = 0, rings = tap_rings(tap);
         ring < rings && !scribe_is_swamped(member->scribe); ring++)
        for (size_t i = 0, count = tap_unended_spans(tap, ring, member->window, spans); i < count;
             i++)
            POST(member, .type = PARCEL_UNENDED_SPAN, .span = spans[i]);
}

void member_free(struct member *member)
{
    drain(member, true);
    if (!member->is_damaged)
        post_unended_spans(member);
    member->peer->member = NULL;
    free(member);
}

void member_set_device(struct member *member, int device)
{
    if (device >= 0 && device != member->device)
        POST(member, .type = PARCEL_PLACEMENT, .device = member->device = device);
}
