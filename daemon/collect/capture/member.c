#include "collect/capture/member.h"

#include <sys/param.h>

#include "collect/agents/census.h"
#include "collect/recorder/tape.h"
#include "proto/clock.h"
#include "session/record/sources.h"

#define POST(member, ...) \
    scribe_post((member)->scribe, &(struct parcel){ __VA_ARGS__, .source = (member)->source })

static void warn(struct member *member, const char *code, const char *what_happened)
{
    char label[PEER_LABEL_SIZE];
    struct error warning;

    error_write(&warning, code, "%s %s", peer_label(member->peer, label), what_happened);
    POST(member, .type = PARCEL_WARNING, .text = warning.code, .detail = warning.message);
}

static void give_up(struct member *member)
{
    member->is_over = true;
    warn(member, "damaged_ring", MEMBER_DAMAGED);
}

static void post_copy(struct member *member)
{
    static const char *const keys[] = { FACT_COPY, FACT_COPY_WARNING };

    member->copy_changes = member->peer->membership.changes;
    for (size_t i = 0; i < LENGTH(keys); i++)
        POST(member, .type = PARCEL_FACT, .text = keys[i],
             .detail = peer_fact(member->peer, keys[i], ""));
}

/* After reading records: the catalog then has every name they use, and says whose they are. */
static void read_catalog(struct member *member)
{
    struct peer *peer = member->peer;
    struct error warning;

    if (!peer_read_facts(peer))
        give_up(member);

    bool has_moved = member->copy_changes != peer->membership.changes;
    if (member->is_over || (member->catalog_offset == peer->catalog_offset && !has_moved))
        return;
    member->is_over = !selection_has(member->selection, peer);
    if (member->is_over) {
        error_write(&warning, "left_instance", "pid %d became part of another instance",
                    peer->credentials.pid);
        POST(member, .type = PARCEL_WARNING, .text = warning.code, .detail = warning.message);
        return;
    }
    if (has_moved)
        post_copy(member);
    if (member->catalog_offset == peer->catalog_offset)
        return;

    AUTO_FREE char *entries =
        tap_copy_catalog(peer->tap, member->catalog_offset, peer->catalog_offset);
    if (entries)
        POST(member, .type = PARCEL_CATALOG, .data = entries,
             .size = peer->catalog_offset - member->catalog_offset);
    else
        give_up(member);
    member->catalog_offset = peer->catalog_offset;
}

struct parcel member_join_parcel(const struct peer *peer)
{
    return (struct parcel){
        .type = PARCEL_JOIN,
        .time_ns = monotonic_ns(),
        .join = { peer->credentials.pid, peer->hello.tick_source == TICKS_COUNTER,
                  peer_clock_offset_ns(peer) },
    };
}

static void post_own(void *context, const struct parcel *given)
{
    const struct member *member = context;

    scribe_post_about(member->scribe, member->source, given);
}

struct member *member_new(struct capture *capture, struct scribe *scribe,
                          const struct selection *selection, struct peer *peer, uint32_t source,
                          uint32_t detail, bool is_played)
{
    struct member *member = malloc(sizeof(*member));
    struct parcel join = member_join_parcel(peer);

    if (!member)
        return NULL;
    if (!peer->track)
        tap_rewind(peer->tap);
    peer_set_window(peer, true, detail);
    *member =
        (struct member){ capture, scribe, selection, peer, source, peer->window, .device = -1 };
    peer->member = member;

    if (is_played)
        member->catalog_offset = peer->track->catalog_size;
    else
        scribe_post_join(scribe, source, &join, peer->facts);
    read_catalog(member);
    return member;
}

static void post_drops(struct member *member, int cause, int64_t events)
{
    if (!events)
        return;
    POST(member, .type = PARCEL_DROPS, .drops = { cause, events });
    member->was_outpaced |=
        member->was_held_back && (cause == AGENT_DROP_RING_FULL || cause == DROP_BACKLOG);
}

/* Keeps the records that fit in `room` bytes. Returns how many events that leaves out. */
static int64_t cut_segment(struct segment **segment, size_t room)
{
    struct segment *whole = *segment;
    int64_t kept = 0, events = whole->events;
    size_t size = 0;

    for (const struct record *record; (record = decode_next(whole->bytes, room, &size));)
        kept += record_kind(record) != RECORD_PADDING && record_kind(record) != RECORD_THREAD;
    whole->size = size;
    whole->events = kept = MIN(kept, events);
    *segment = realloc(whole, sizeof(*whole) + size) ?: whole;
    return events - kept;
}

/* With no room, events wait in the ring; if that fills, the agent counts what it drops. */
static size_t drain_ring(struct member *member, uint32_t ring, bool is_last)
{
    struct tap *tap = member->peer->tap;
    uint32_t size = tap_waiting(tap, ring);
    AUTO_FREE struct segment *segment = NULL;
    int64_t events;

    if (!size && !is_last)
        return 0;

    size_t room = scribe_room(member->scribe, member->source, is_last);
    member->was_held_back |= size > room;
    if (size > room && !is_last)
        return 0;

    int r = tap_drain(tap, ring, room ? &segment : NULL, &events);
    if (r < 0)
        give_up(member);
    if (r <= 0)
        return 0;
    if (segment)
        track_add_segment(member->peer->track, segment);
    else
        track_add_drops(member->peer->track, DROP_BACKLOG, events);
    read_catalog(member);
    if (!segment || member->is_over) {
        post_drops(member, member->is_over ? DROP_OTHER : DROP_BACKLOG, events);
        return 0;
    }
    census_note_segment(member->peer, segment);
    if (is_last && segment->size > room)
        post_drops(member, DROP_BACKLOG, cut_segment(&segment, room));
    size = segment->size;
    POST(member, .type = PARCEL_SEGMENT, .segment = TAKE(segment), .size = size);
    return size;
}

/* The agent keeps the totals, so these can wait for a scribe that is behind. */
static void read_drops(struct member *member, bool is_last)
{
    int64_t drops[AGENT_DROP_SLOTS];

    if (!is_last && scribe_is_swamped(member->scribe))
        return;
    if (!tap_take_drops(member->peer->tap, drops)) {
        give_up(member);
        return;
    }
    for (int slot = 0; slot < AGENT_DROP_SLOTS; slot++) {
        post_drops(member, drop_cause_of_slot(slot), drops[slot]);
        track_add_drops(member->peer->track, drop_cause_of_slot(slot), drops[slot]);
    }
}

static size_t drain(struct member *member, bool is_last)
{
    size_t bytes = 0;

    for (uint32_t ring = 0, count = tap_rings(member->peer->tap); !member->is_over && ring < count;
         ring++)
        bytes += drain_ring(member, ring, is_last);
    if (!member->is_over)
        read_catalog(member);
    if (!member->is_over)
        read_drops(member, is_last);
    return bytes;
}

size_t member_drain(struct member *member)
{
    return drain(member, false);
}

void member_unended_spans(struct peer *peer, uint32_t window,
                          void (*take)(void *context, const struct parcel *parcel), void *context)
{
    struct unended_span spans[RING_DEPTH];

    for (uint32_t ring = 0, rings = tap_rings(peer->tap); ring < rings; ring++) {
        size_t count = tap_unended_spans(peer->tap, ring, window, spans);

        for (size_t i = 0; i < count; i++)
            take(context, &(struct parcel){ PARCEL_UNENDED_SPAN, .span = spans[i] });
    }
}

void member_free(struct member *member)
{
    drain(member, true);
    if (!member->is_over && !scribe_is_swamped(member->scribe))
        member_unended_spans(member->peer, member->window, post_own, member);
    if (member->was_outpaced)
        warn(member, "outpaced",
             "made events faster than they could be written; record fewer, or put the state "
             "folder on a faster disk");
    member->peer->member = NULL;
    free(member);
}

void member_set_device(struct member *member, int device)
{
    if (device >= 0 && device != member->device)
        POST(member, .type = PARCEL_PLACEMENT, .device = member->device = device);
}
