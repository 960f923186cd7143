#include "collect/capture/member.h"

#include <string.h>
#include <sys/param.h>

#include "collect/agents/census.h"
#include "collect/recorder/trace_buffer.h"
#include "proto/clock.h"
#include "session/record/sources.h"

#define HOLD_PATIENCE_NS (2 * NS_PER_S)

#define POST(member, ...)                \
    consumer_enqueue((member)->consumer, \
                     &(struct packet){ __VA_ARGS__, .source = (member)->source })

static void warn(struct member *member, const char *code, const char *what_happened)
{
    char label[PEER_LABEL_SIZE];
    struct error warning;

    error_write(&warning, code, "%s %s", peer_label(member->peer, label), what_happened);
    POST(member, .type = PACKET_WARNING, .text = warning.code, .detail = warning.message);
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
        POST(member, .type = PACKET_FACT, .text = keys[i],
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
        POST(member, .type = PACKET_WARNING, .text = warning.code, .detail = warning.message);
        return;
    }
    if (has_moved)
        post_copy(member);
    if (member->catalog_offset == peer->catalog_offset)
        return;

    AUTO_FREE char *entries =
        arena_reader_copy_catalog(peer->reader, member->catalog_offset, peer->catalog_offset);
    if (entries)
        POST(member, .type = PACKET_CATALOG, .data = entries,
             .size = peer->catalog_offset - member->catalog_offset);
    else
        give_up(member);
    member->catalog_offset = peer->catalog_offset;
}

struct packet member_join_packet(const struct peer *peer)
{
    return (struct packet){
        .type = PACKET_JOIN,
        .time_ns = monotonic_ns(),
        .join = { peer->credentials.pid, peer->hello.tick_source == TICKS_COUNTER,
                  peer_clock_offset_ns(peer) },
    };
}

static void post_own(void *context, const struct packet *given)
{
    const struct member *member = context;

    consumer_enqueue_about(member->consumer, member->source, given);
}

struct member *member_new(struct capture *capture, struct consumer *consumer,
                          const struct selection *selection, struct peer *peer, uint32_t source,
                          uint32_t detail, bool is_played)
{
    struct member *member = malloc(sizeof(*member));
    struct packet join = member_join_packet(peer);

    if (!member)
        return NULL;
    if (!peer->sequence)
        arena_reader_rewind(peer->reader);
    peer_set_window(peer, true, detail);
    *member = (struct member){ capture, consumer,     selection,    peer,
                               source,  peer->window, .device = -1, .kernel_ring = UINT32_MAX };
    peer->member = member;

    if (is_played)
        member->catalog_offset = peer->sequence->catalog_size;
    else
        consumer_enqueue_join(consumer, source, &join, peer->facts);
    read_catalog(member);
    return member;
}

static void post_drops(struct member *member, int cause, int64_t events)
{
    if (!events)
        return;
    POST(member, .type = PACKET_DROPS, .drops = { cause, events });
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

/* They would push all else out of the flight recorder within seconds. MSPTI's have their own ring.
 */
static bool has_only_kernels(const struct segment *segment)
{
    const uint32_t kinds =
        1u << RECORD_KERNEL | 1u << RECORD_COLLECTIVE | 1u << RECORD_PADDING | 1u << RECORD_THREAD;
    size_t offset = 0;

    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));)
        if (record_kind(record) > RECORD_COLLECTIVE || !(kinds >> record_kind(record) & 1))
            return false;
    return offset > 0 && offset == segment->size;
}

/*
 * With no room, events wait in the ring; if that fills, the agent counts what it drops. But the
 * flight recorder, the triggers and the history do not wait long for a window's disk.
 */
static bool holds_back(struct member *member, uint32_t ring)
{
    int64_t now_ns = monotonic_ns();

    if (ring == member->kernel_ring) /* they have no use for those */
        return true;
    member->held_since_ns = member->held_since_ns ?: now_ns;
    if (member->peer->sequence && now_ns - member->held_since_ns > HOLD_PATIENCE_NS)
        return false;
    tracker_note_backlog(&member->peer->tracked, now_ns);
    return true;
}

/* A segment of only the last record of that kind, which is no event. NULL if there is none. */
static struct segment *excerpt(const struct segment *segment, enum record_kind kind)
{
    const struct record *last = NULL;
    size_t offset = 0;

    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));)
        last = record_kind(record) == kind ? record : last;

    struct segment *copy = last ? malloc(sizeof(*copy) + record_size(last)) : NULL;
    if (copy) {
        *copy = (struct segment){ .ring = segment->ring,
                                  .tid = segment->tid,
                                  .size = record_size(last) };
        memcpy(copy->bytes, last, copy->size);
    }
    return copy;
}

static void post_segment(struct member *member, struct segment *segment)
{
    if (segment)
        POST(member, .type = PACKET_SEGMENT, .segment = segment, .size = segment->size);
}

/* The session must still learn whose ring it is. The last stack sample shows how many were lost. */
static void pass_by(struct member *member, const struct segment *segment)
{
    struct segment *sample = excerpt(segment, RECORD_STACK);

    member->passed_events += segment->events;
    post_segment(member, excerpt(segment, RECORD_THREAD));
    if (sample) {
        free(member->passed_sample);
        member->passed_sample = sample;
    }
}

static void end_hold(struct member *member)
{
    post_segment(member, TAKE(member->passed_sample));
    post_drops(member, DROP_BACKLOG, member->passed_events);
    member->held_since_ns = member->passed_events = 0;
}

static size_t drain_ring(struct member *member, uint32_t ring, bool is_last)
{
    struct arena_reader *reader = member->peer->reader;
    uint32_t size = arena_reader_waiting(reader, ring);
    AUTO_FREE struct segment *segment = NULL;
    int64_t events;

    if (!size && !is_last)
        return 0;

    size_t room = consumer_room(member->consumer, member->source, is_last);
    bool passes_by = size > room && !is_last;
    member->was_held_back |= size > room;
    if (passes_by && holds_back(member, ring))
        return 0;
    if (!passes_by)
        end_hold(member);

    int r = arena_reader_drain(reader, ring, room || passes_by ? &segment : NULL, &events);
    if (r < 0)
        give_up(member);
    if (r <= 0)
        return 0;
    if (!segment)
        sequence_add_drops(member->peer->sequence, DROP_BACKLOG, events);
    else if (has_only_kernels(segment))
        member->kernel_ring = ring;
    else
        sequence_add_segment(member->peer->sequence, segment);
    read_catalog(member);
    if (!segment || member->is_over) {
        post_drops(member, member->is_over ? DROP_OTHER : DROP_BACKLOG, events);
        return 0;
    }
    census_note_segment(member->peer, segment);
    if (passes_by) {
        pass_by(member, segment);
        return 0;
    }
    if (is_last && segment->size > room)
        post_drops(member, DROP_BACKLOG, cut_segment(&segment, room));
    size = segment->size;
    post_segment(member, TAKE(segment));
    return size;
}

/* The agent keeps the totals, so these can wait for a consumer that is behind. */
static void read_drops(struct member *member, bool is_last)
{
    int64_t drops[AGENT_DROP_SLOTS];

    if (!is_last && consumer_is_swamped(member->consumer))
        return;
    if (!arena_reader_take_drops(member->peer->reader, drops)) {
        give_up(member);
        return;
    }
    for (int slot = 0; slot < AGENT_DROP_SLOTS; slot++) {
        post_drops(member, drop_cause_of_slot(slot), drops[slot]);
        sequence_add_drops(member->peer->sequence, drop_cause_of_slot(slot), drops[slot]);
    }
}

static size_t drain(struct member *member, bool is_last)
{
    size_t bytes = 0;

    for (uint32_t ring = 0, count = arena_reader_rings(member->peer->reader);
         !member->is_over && ring < count; ring++)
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
                          void (*take)(void *context, const struct packet *packet), void *context)
{
    struct unended_span spans[RING_DEPTH];

    for (uint32_t ring = 0, rings = arena_reader_rings(peer->reader); ring < rings; ring++) {
        size_t count = arena_reader_unended_spans(peer->reader, ring, window, spans);

        for (size_t i = 0; i < count; i++)
            take(context, &(struct packet){ PACKET_UNENDED_SPAN, .span = spans[i] });
    }
}

void member_free(struct member *member)
{
    end_hold(member);
    drain(member, true);
    if (!member->is_over && !consumer_is_swamped(member->consumer))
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
        POST(member, .type = PACKET_PLACEMENT, .device = member->device = device);
}
