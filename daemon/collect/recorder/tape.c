#include "collect/recorder/tape.h"

#include "collect/agents/census.h"
#include "collect/capture/member.h"
#include "proto/clock.h"

struct tape_entry {
    struct loan loan;
    STAILQ_ENTRY(tape_entry) link;
    struct track *track;
    int64_t added_ns;
    size_t bytes;         /* that it accounts for */
    struct parcel parcel; /* a segment is its `data`, like any other */
    char data[] __attribute__((aligned(RECORD_ALIGN)));
};

void tape_init(struct tape *tape, int64_t span_ns, size_t max_bytes, struct watch *watch)
{
    *tape = (struct tape){
        .span_ns = span_ns,
        .max_bytes = max_bytes,
        .horizon_ns = monotonic_ns(),
        .entries = STAILQ_HEAD_INITIALIZER(tape->entries),
        .tracks = TAILQ_HEAD_INITIALIZER(tape->tracks),
        .watch = watch,
    };
}

static void track_free(struct track *track)
{
    TAILQ_REMOVE(&track->tape->tracks, track, link);
    watched_clear(&track->watched);
    json_decref(track->facts);
    free(track->catalog);
    free(track);
}

static void forget_oldest(struct tape *tape)
{
    struct tape_entry *entry = STAILQ_FIRST(&tape->entries);

    STAILQ_REMOVE_HEAD(&tape->entries, link);
    tape->bytes -= entry->bytes;
    tape->horizon_ns = entry->added_ns + 1;
    if (entry->parcel.type == PARCEL_LEAVE) /* its last */
        track_free(entry->track);
    loan_return(&entry->loan);
}

void tape_clear(struct tape *tape)
{
    while (!STAILQ_EMPTY(&tape->entries))
        forget_oldest(tape);
    for (struct track *track = TAILQ_FIRST(&tape->tracks), *next; track; track = next) {
        next = TAILQ_NEXT(track, link);
        track_free(track);
    }
}

void tape_add(struct tape *tape, struct track *track, const struct parcel *parcel)
{
    size_t size = parcel->data ? parcel->size : 0, bytes = sizeof(struct tape_entry) + size;
    int64_t now_ns = monotonic_ns();
    struct tape_entry *entry;

    if (parcel->type == PARCEL_LEAVE) /* with about what its facts take */
        bytes += sizeof(*track) + 3 * (size_t)track->catalog_size;
    while ((entry = STAILQ_FIRST(&tape->entries)) &&
           (tape->bytes + bytes > tape->max_bytes || entry->added_ns < now_ns - tape->span_ns))
        forget_oldest(tape);

    entry = malloc(sizeof(*entry) + size);
    if (!entry) {
        tape->horizon_ns = now_ns + 1; /* what is here has a hole now */
        return;
    }
    *entry = (struct tape_entry){
        .loan = { 1 }, .track = track, .added_ns = now_ns, .bytes = bytes, .parcel = *parcel
    };
    if (size)
        entry->parcel.data = memcpy(entry->data, parcel->data, size);
    tape->bytes += bytes;
    STAILQ_INSERT_TAIL(&tape->entries, entry, link);
}

static void post(struct scribe *scribe, const struct track *track, struct parcel parcel)
{
    scribe_post_about(scribe, track ? (uint32_t)track->source : 0, &parcel);
}

static void introduce(struct track *track, struct scribe *scribe)
{
    AUTO_FREE char *living = NULL;
    struct error warning;

    if (track->peer) {
        track->catalog_size = track->peer->catalog_offset;
        living = tap_copy_catalog(track->peer->tap, 0, track->catalog_size);
    }
    scribe_post_join(scribe, (uint32_t)track->source, &track->join, track->facts);
    if (living || track->catalog)
        post(scribe, track,
             (struct parcel){ PARCEL_CATALOG, .data = living ?: track->catalog,
                              .size = track->catalog_size });
    if (track->device >= 0)
        post(scribe, track, (struct parcel){ PARCEL_PLACEMENT, .device = track->device });
    error_write(&warning, "damaged_ring", "%s " MEMBER_DAMAGED, track->watched.label);
    if (track->is_damaged)
        post(scribe, track,
             (struct parcel){ PARCEL_WARNING, .text = warning.code, .detail = warning.message });
}

static bool is_playing(const void *context, pid_t pid)
{
    const struct tape *tape = context;
    const struct track *track;

    TAILQ_FOREACH (track, &tape->tracks, link)
        if (track->source >= 0 && track->join.join.pid == pid)
            return true;
    return false;
}

static void play_entry(const struct tape *tape, struct tape_entry *entry, struct scribe *scribe)
{
    struct parcel parcel = entry->parcel;

    if (parcel.type == PARCEL_SAMPLES) {
        scribe_post_samples(scribe, parcel.data, parcel.size / sizeof(struct sample), is_playing,
                            tape);
        return;
    }
    if (parcel.type == PARCEL_SEGMENT) { /* copying them all here would hold up the event loop */
        entry->loan.holders++;
        parcel.loan = &entry->loan;
        parcel.segment = (struct segment *)TAKE(parcel.data);
        parcel.size = parcel.segment->size;
    }
    post(scribe, entry->track, parcel);
}

uint32_t tape_play(struct tape *tape, struct scribe *scribe, const struct selection *selection,
                   int64_t since_ns)
{
    struct tape_entry *entry;
    struct track *track;
    uint32_t sources = 0;

    TAILQ_FOREACH (track, &tape->tracks, link) {
        bool is_wanted = (track->peer || track->left_ns >= since_ns) &&
                         selection_takes(selection, track->uid, track->facts);

        track->source = is_wanted ? (int64_t)sources++ : -1;
        if (is_wanted)
            introduce(track, scribe);
    }
    STAILQ_FOREACH(entry, &tape->entries, link)
    if (entry->added_ns >= since_ns && (!entry->track || entry->track->source >= 0))
        play_entry(tape, entry, scribe);
    return sources;
}

static void identify(struct track *track)
{
    struct peer *peer = track->peer;

    track->watched.instance = peer_instance(peer);
    peer_label(peer, track->watched.label);
}

bool track_begin(struct tape *tape, struct peer *peer)
{
    struct track *track = malloc(sizeof(*track));

    if (!track)
        return false;
    *track = (struct track){ tape,
                             peer,
                             member_join_parcel(peer),
                             peer->credentials.uid,
                             json_incref(peer->facts),
                             .device = -1,
                             .source = -1 };
    track->watched.clock_offset_ns = peer_clock_offset_ns(peer);
    TAILQ_INSERT_TAIL(&tape->tracks, track, link);
    identify(track);
    tap_rewind(peer->tap);
    peer->track = track;
    return true;
}

void track_end(struct track *track)
{
    identify(track);

    struct peer *peer = TAKE(track->peer);
    peer->track = NULL;
    track->catalog_size = peer->catalog_offset;
    track->catalog = tap_copy_catalog(peer->tap, 0, track->catalog_size);
    track->left_ns = monotonic_ns();
    watch_departure(track->tape->watch, &track->watched);
    watched_clear(&track->watched);
    tape_add(track->tape, track, &(struct parcel){ PARCEL_LEAVE, .time_ns = track->left_ns });
}

void track_add_segment(struct track *track, const struct segment *segment)
{
    if (!track)
        return;
    identify(track);
    track->tape->has_open_round = true;
    watch_segment(track->tape->watch, &track->watched, segment);
    tape_add(track->tape, track,
             &(struct parcel){ PARCEL_SEGMENT, .data = segment,
                               .size = sizeof(*segment) + segment->size });
}

void track_add_drops(struct track *track, int cause, int64_t events)
{
    if (!track || !events)
        return;
    track->tape->dropped += events;
    tape_add(track->tape, track, &(struct parcel){ PARCEL_DROPS, .drops = { cause, events } });
}

void track_drain(struct track *track)
{
    struct tap *tap = track->peer->tap;
    int64_t drops[AGENT_DROP_SLOTS], events;

    for (uint32_t ring = 0, count = tap_rings(tap); ring < count && !track->is_damaged; ring++) {
        AUTO_FREE struct segment *segment = NULL;
        int r = tap_drain(tap, ring, &segment, &events);

        track->is_damaged = r < 0 || (r > 0 && !peer_read_facts(track->peer));
        if (r <= 0)
            continue;
        track_add_segment(track, segment);
        census_note_segment(track->peer, segment);
    }
    track->is_damaged = track->is_damaged || !tap_take_drops(tap, drops);
    for (int slot = 0; slot < AGENT_DROP_SLOTS && !track->is_damaged; slot++)
        track_add_drops(track, drop_cause_of_slot(slot), drops[slot]);
}
