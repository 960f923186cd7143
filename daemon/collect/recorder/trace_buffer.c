#include "collect/recorder/trace_buffer.h"

#include "collect/agents/census.h"
#include "collect/capture/member.h"
#include "proto/clock.h"

/* In a full buffer, stacks give way to events until they take no more than this part of it. */
#define STACKS_SHARE 8

struct trace_buffer_entry {
    struct refcount refcount;
    TAILQ_ENTRY(trace_buffer_entry) link;
    STAILQ_ENTRY(trace_buffer_entry) stacks_link;
    struct sequence *sequence;
    int64_t added_ns;
    size_t bytes;         /* that it accounts for */
    struct packet packet; /* a segment is its `data`, like any other */
    char data[] __attribute__((aligned(RECORD_ALIGN)));
};

void trace_buffer_init(struct trace_buffer *buffer, int64_t span_ns, size_t max_bytes)
{
    *buffer = (struct trace_buffer){
        .span_ns = span_ns,
        .max_bytes = max_bytes,
        .horizon_ns = monotonic_ns(),
        .entries = TAILQ_HEAD_INITIALIZER(buffer->entries),
        .stacks = STAILQ_HEAD_INITIALIZER(buffer->stacks),
        .sequences = TAILQ_HEAD_INITIALIZER(buffer->sequences),
    };
}

static void sequence_free(struct sequence *sequence)
{
    TAILQ_REMOVE(&sequence->buffer->sequences, sequence, link);
    if (sequence->peer)
        sequence->peer->sequence = NULL;
    json_decref(sequence->facts);
    free(sequence->catalog);
    free(sequence);
}

/* It is the oldest of all, or the oldest of the stacks. */
static void forget(struct trace_buffer *buffer, struct trace_buffer_entry *entry)
{
    if (entry == TAILQ_FIRST(&buffer->entries))
        buffer->horizon_ns = entry->added_ns + 1;
    if (entry == STAILQ_FIRST(&buffer->stacks)) {
        STAILQ_REMOVE_HEAD(&buffer->stacks, stacks_link);
        buffer->stack_bytes -= entry->bytes;
        buffer->stack_horizon_ns = entry->added_ns;
    }
    TAILQ_REMOVE(&buffer->entries, entry, link);
    buffer->bytes -= entry->bytes;
    if (entry->packet.type == PACKET_LEAVE) /* its last */
        sequence_free(entry->sequence);
    refcount_drop(&entry->refcount);
}

static void make_room(struct trace_buffer *buffer, size_t bytes, int64_t now_ns)
{
    for (struct trace_buffer_entry *oldest; (oldest = TAILQ_FIRST(&buffer->entries));) {
        bool is_stale = oldest->added_ns < now_ns - buffer->span_ns;
        bool has_many_stacks = buffer->stack_bytes > buffer->max_bytes / STACKS_SHARE;

        if (!is_stale && buffer->bytes + bytes <= buffer->max_bytes)
            return;
        forget(buffer, !is_stale && has_many_stacks ? STAILQ_FIRST(&buffer->stacks) : oldest);
    }
}

void trace_buffer_resize(struct trace_buffer *buffer, int64_t span_ns, size_t max_bytes)
{
    buffer->span_ns = span_ns;
    buffer->max_bytes = max_bytes;
    make_room(buffer, 0, monotonic_ns());
}

void trace_buffer_clear(struct trace_buffer *buffer)
{
    while (!TAILQ_EMPTY(&buffer->entries))
        forget(buffer, TAILQ_FIRST(&buffer->entries));
    for (struct sequence *sequence = TAILQ_FIRST(&buffer->sequences), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        sequence_free(sequence);
    }
}

void trace_buffer_add(struct trace_buffer *buffer, struct sequence *sequence,
                      const struct packet *packet)
{
    size_t size = packet->data ? packet->size : 0, bytes = sizeof(struct trace_buffer_entry) + size;
    int64_t now_ns = monotonic_ns();
    struct trace_buffer_entry *entry;

    if (packet->type == PACKET_LEAVE) /* with about what its facts take */
        bytes += sizeof(*sequence) + 3 * (size_t)sequence->catalog_size;
    make_room(buffer, bytes, now_ns);

    entry = malloc(sizeof(*entry) + size);
    if (!entry) {
        buffer->horizon_ns = now_ns + 1; /* what is here has a hole now */
        return;
    }
    *entry = (struct trace_buffer_entry){ .refcount = { 1 },
                                          .sequence = sequence,
                                          .added_ns = now_ns,
                                          .bytes = bytes,
                                          .packet = *packet };
    if (size)
        entry->packet.data = memcpy(entry->data, packet->data, size);
    buffer->bytes += bytes;
    TAILQ_INSERT_TAIL(&buffer->entries, entry, link);
    if (packet->type == PACKET_SEGMENT && !((const struct segment *)packet->data)->events) {
        STAILQ_INSERT_TAIL(&buffer->stacks, entry, stacks_link);
        buffer->stack_bytes += bytes;
    }
}

static void post(struct consumer *consumer, const struct sequence *sequence, struct packet packet)
{
    consumer_enqueue_about(consumer, sequence ? (uint32_t)sequence->source : 0, &packet);
}

static void introduce(struct sequence *sequence, struct consumer *consumer)
{
    AUTO_FREE char *living = NULL;
    struct error warning;

    if (sequence->peer) {
        peer_label(sequence->peer, sequence->label);
        sequence->catalog_size = sequence->peer->catalog_offset;
        living = arena_reader_copy_catalog(sequence->peer->reader, 0, sequence->catalog_size);
    }
    consumer_enqueue_join(consumer, (uint32_t)sequence->source, &sequence->join, sequence->facts);
    if (living || sequence->catalog)
        post(consumer, sequence,
             (struct packet){ PACKET_CATALOG, .data = living ?: sequence->catalog,
                              .size = sequence->catalog_size });
    if (sequence->device >= 0)
        post(consumer, sequence, (struct packet){ PACKET_PLACEMENT, .device = sequence->device });
    error_write(&warning, "damaged_ring", "%s " MEMBER_DAMAGED, sequence->label);
    if (sequence->is_damaged)
        post(consumer, sequence,
             (struct packet){ PACKET_WARNING, .text = warning.code, .detail = warning.message });
}

static bool is_playing(const void *context, pid_t pid)
{
    const struct trace_buffer *buffer = context;
    const struct sequence *sequence;

    TAILQ_FOREACH (sequence, &buffer->sequences, link)
        if (sequence->source >= 0 && sequence->join.join.pid == pid)
            return true;
    return false;
}

static void play_entry(const struct trace_buffer *buffer, struct trace_buffer_entry *entry,
                       struct consumer *consumer)
{
    struct packet packet = entry->packet;

    if (packet.type == PACKET_SAMPLES) {
        consumer_enqueue_samples(consumer, packet.data, packet.size / sizeof(struct sample),
                                 is_playing, buffer);
        return;
    }
    if (packet.type == PACKET_SEGMENT) { /* copying them all here would hold up the event loop */
        entry->refcount.holders++;
        packet.refcount = &entry->refcount;
        packet.segment = (struct segment *)TAKE(packet.data);
        packet.size = packet.segment->size;
    }
    post(consumer, entry->sequence, packet);
}

static void warn_of_late_stacks(struct consumer *consumer, int64_t lack_ns)
{
    struct error warning;

    error_write(&warning, "late_stacks",
                "the first %.1f s have no stacks, which gave way to events in the full recorder; "
                "raise recorder_size",
                (double)lack_ns / NS_PER_S);
    post(consumer, NULL,
         (struct packet){ PACKET_WARNING, .text = warning.code, .detail = warning.message });
}

uint32_t trace_buffer_replay(struct trace_buffer *buffer, struct consumer *consumer,
                             const struct selection *selection, int64_t since_ns)
{
    struct trace_buffer_entry *entry;
    struct sequence *sequence;
    uint32_t sources = 0;

    post(consumer, NULL, (struct packet){ PACKET_MIDSTREAM });
    TAILQ_FOREACH (sequence, &buffer->sequences, link) {
        bool is_wanted = (sequence->peer || sequence->left_ns >= since_ns) &&
                         selection_takes(selection, sequence->uid, sequence->facts);

        sequence->source = is_wanted ? (int64_t)sources++ : -1;
        if (is_wanted)
            introduce(sequence, consumer);
    }
    TAILQ_FOREACH (entry, &buffer->entries, link)
        if (entry->added_ns >= since_ns && (!entry->sequence || entry->sequence->source >= 0))
            play_entry(buffer, entry, consumer);
    if (buffer->stack_horizon_ns > since_ns)
        warn_of_late_stacks(consumer, buffer->stack_horizon_ns - since_ns);
    return sources;
}

bool sequence_begin(struct trace_buffer *buffer, struct peer *peer)
{
    struct sequence *sequence = malloc(sizeof(*sequence));

    if (!sequence)
        return false;
    *sequence = (struct sequence){ buffer,
                                   peer,
                                   member_join_packet(peer),
                                   peer->credentials.uid,
                                   json_incref(peer->facts),
                                   .device = -1,
                                   .source = -1 };
    TAILQ_INSERT_TAIL(&buffer->sequences, sequence, link);
    if (!peer->member) /* else what waits there is its capture's */
        arena_reader_rewind(peer->reader);
    peer_label(peer, peer->tracked.label);
    peer->sequence = sequence;
    return true;
}

void sequence_end(struct sequence *sequence)
{
    struct peer *peer = TAKE(sequence->peer);

    peer_label(peer, sequence->label);
    peer->sequence = NULL;
    sequence->catalog_size = peer->catalog_offset;
    sequence->catalog = arena_reader_copy_catalog(peer->reader, 0, sequence->catalog_size);
    sequence->left_ns = monotonic_ns();
    trace_buffer_add(sequence->buffer, sequence,
                     &(struct packet){ PACKET_LEAVE, .time_ns = sequence->left_ns });
}

void sequence_add_segment(struct sequence *sequence, const struct segment *segment)
{
    if (!sequence)
        return;
    sequence->buffer->has_open_round = true;
    trace_buffer_add(sequence->buffer, sequence,
                     &(struct packet){ PACKET_SEGMENT, .data = segment,
                                       .size = sizeof(*segment) + segment->size });
}

void sequence_add_drops(struct sequence *sequence, int cause, int64_t events)
{
    if (!sequence || !events)
        return;
    sequence->buffer->dropped += events;
    trace_buffer_add(sequence->buffer, sequence,
                     &(struct packet){ PACKET_DROPS, .drops = { cause, events } });
}

void sequence_drain(struct sequence *sequence)
{
    struct arena_reader *reader = sequence->peer->reader;
    int64_t drops[AGENT_DROP_SLOTS], events;

    for (uint32_t ring = 0, count = arena_reader_rings(reader);
         ring < count && !sequence->is_damaged; ring++) {
        AUTO_FREE struct segment *segment = NULL;
        int r = arena_reader_drain(reader, ring, &segment, &events);

        sequence->is_damaged = r < 0 || (r > 0 && !peer_read_facts(sequence->peer));
        if (r <= 0)
            continue;
        sequence_add_segment(sequence, segment);
        census_note_segment(sequence->peer, segment);
    }
    sequence->is_damaged = sequence->is_damaged || !arena_reader_take_drops(reader, drops);
    for (int slot = 0; slot < AGENT_DROP_SLOTS && !sequence->is_damaged; slot++)
        sequence_add_drops(sequence, drop_cause_of_slot(slot), drops[slot]);
}
