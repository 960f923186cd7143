/* The last seconds of parcels, in bounded memory: what a capture would have been handed. */
#pragma once

#include "collect/capture/scope.h"
#include "collect/capture/scribe.h"
#include "collect/watch/watch.h"

/* One agent on the tape. It outlives its peer for as long as the tape has events of it. */
struct track {
    struct tape *tape;
    struct peer *peer; /* NULL once it has left */
    struct parcel join;
    uid_t uid;
    json_t *facts;
    char *catalog; /* a copy, made as it leaves */
    uint32_t catalog_size;
    int device;
    int64_t left_ns;
    int64_t source; /* its number in the latest playing, or -1 */
    bool is_damaged;
    struct watched watched;
    TAILQ_ENTRY(track) link;
};

struct tape {
    int64_t span_ns;
    size_t max_bytes, bytes;
    int64_t horizon_ns; /* everything since then is here */
    STAILQ_HEAD(, tape_entry) entries;
    TAILQ_HEAD(, track) tracks;
    struct watch *watch;
    uint64_t dropped;    /* events that never reached it */
    bool has_open_round; /* segments have come since the last PARCEL_ROUND */
};

void tape_init(struct tape *tape, int64_t span_ns, size_t max_bytes, struct watch *watch);
void tape_clear(struct tape *tape);

/* Copies the parcel, and forgets the oldest. `track` is NULL for one that is about no agent. */
void tape_add(struct tape *tape, struct track *track, const struct parcel *parcel);

/* Posts what happened since a time to those agents that are selected. Returns how many they are. */
uint32_t tape_play(struct tape *tape, struct scribe *scribe, const struct selection *selection,
                   int64_t since_ns);

/* Sets peer->track. False without memory. */
bool track_begin(struct tape *tape, struct peer *peer);
void track_end(struct track *track);

/* Whoever drains the agent's rings shows the tape what came out. `track` may be NULL. */
void track_add_segment(struct track *track, const struct segment *segment);
void track_add_drops(struct track *track, int cause, int64_t events);

/* Drains an agent that is in no capture. */
void track_drain(struct track *track);
