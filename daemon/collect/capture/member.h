/* An agent's part in a capture: moves what it records to the consumer. */
#pragma once

#include "collect/agents/peer.h"
#include "collect/capture/consumer.h"

struct member {
    struct capture *capture;
    struct consumer *consumer;
    const struct selection *selection;
    struct peer *peer;
    uint32_t source, window, catalog_offset;
    unsigned copy_changes; /* of the peer's, that the consumer has been told */
    int device;
    bool is_over; /* damaged, or part of another instance now: nothing more is read from it */
    bool was_held_back, was_outpaced; /* the consumer had no room; and that cost events */
    int64_t held_since_ns;            /* 0 while it has room */
    int64_t passed_events; /* that only the recorder got, and the consumer has yet to count */
    struct segment *passed_sample;
    uint32_t kernel_ring; /* the last that had nothing else */
    TAILQ_ENTRY(member) link;
};

/*
 * Tells the agent to record. With `is_played`, the consumer already has it from the recorder's
 * trace buffer. NULL without memory.
 */
struct member *member_new(struct capture *capture, struct consumer *consumer,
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

struct packet member_join_packet(const struct peer *peer);
void member_unended_spans(struct peer *peer, uint32_t window,
                          void (*take)(void *context, const struct packet *packet), void *context);
