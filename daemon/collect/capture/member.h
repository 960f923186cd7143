/* An agent's part in a capture: moves what it records to the scribe. */
#pragma once

#include "collect/agents/peer.h"
#include "collect/capture/scribe.h"

struct member {
    struct capture *capture;
    struct scribe *scribe;
    const struct selection *selection;
    struct peer *peer;
    uint32_t source, window, catalog_offset;
    unsigned copy_changes; /* of the peer's, that the scribe has been told */
    int device;
    bool is_over; /* damaged, or part of another instance now: nothing more is read from it */
    bool was_held_back, was_outpaced; /* the scribe had no room; and that cost events */
    TAILQ_ENTRY(member) link;
};

/*
 * Tells the agent to record. With `is_played`, the scribe already has it from the recorder's tape.
 * NULL without memory.
 */
struct member *member_new(struct capture *capture, struct scribe *scribe,
                          const struct selection *selection, struct peer *peer, uint32_t source,
                          uint32_t detail, bool is_played);
/* Takes all that is left, and the spans that it has open. */
void member_free(struct member *member);

/* Returns how many bytes of events it had. */
size_t member_drain(struct member *member);

void member_set_device(struct member *member, int device);

/* What the flight recorder needs too. */

#define MEMBER_DAMAGED \
    "wrote over its shared memory; its later events are lost, and cannot be counted"

struct parcel member_join_parcel(const struct peer *peer);
void member_unended_spans(struct peer *peer, uint32_t window,
                          void (*take)(void *context, const struct parcel *parcel), void *context);
