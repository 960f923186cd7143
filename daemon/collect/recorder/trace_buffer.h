/* The last seconds of packets, in bounded memory: what a capture would have been handed. */
#pragma once

#include "collect/agents/peer.h"
#include "collect/capture/consumer.h"
#include "collect/capture/scope.h"

/* One agent's packets in the buffer. It outlives its peer for as long as there are any. */
struct sequence {
    struct trace_buffer *buffer;
    struct peer *peer; /* NULL once it has left */
    struct packet join;
    uid_t uid;
    json_t *facts;
    char *catalog; /* a copy, made as it leaves */
    uint32_t catalog_size;
    int device;
    int64_t left_ns;
    int64_t source; /* its number in the latest playing, or -1 */
    bool is_damaged;
    char label[PEER_LABEL_SIZE];
    TAILQ_ENTRY(sequence) link;
};

struct trace_buffer {
    int64_t span_ns;
    size_t max_bytes, bytes;
    int64_t horizon_ns; /* everything since then is here */
    TAILQ_HEAD(, trace_buffer_entry) entries;
    STAILQ_HEAD(, trace_buffer_entry) stacks; /* those of them that hold only stack samples */
    size_t stack_bytes;
    int64_t stack_horizon_ns;
    TAILQ_HEAD(, sequence) sequences;
    uint64_t dropped;    /* events that never reached it */
    bool has_open_round; /* segments have come since the last PACKET_ROUND */
};

void trace_buffer_init(struct trace_buffer *buffer, int64_t span_ns, size_t max_bytes);
/* Forgets at once what no longer fits. */
void trace_buffer_resize(struct trace_buffer *buffer, int64_t span_ns, size_t max_bytes);
/* Unsets each peer->sequence. */
void trace_buffer_clear(struct trace_buffer *buffer);

/* Copies the packet, and forgets the oldest. `sequence` is NULL for one that is about no agent. */
void trace_buffer_add(struct trace_buffer *buffer, struct sequence *sequence,
                      const struct packet *packet);

/* Enqueues what happened since a time to those agents that are selected. Returns how many they are.
 */
uint32_t trace_buffer_replay(struct trace_buffer *buffer, struct consumer *consumer,
                             const struct selection *selection, int64_t since_ns);

/* Sets peer->sequence. False without memory. */
bool sequence_begin(struct trace_buffer *buffer, struct peer *peer);
void sequence_end(struct sequence *sequence);

/* Whoever drains the agent's rings shows the trace buffer what came out. `sequence` may be NULL. */
void sequence_add_segment(struct sequence *sequence, const struct segment *segment);
void sequence_add_drops(struct sequence *sequence, int cause, int64_t events);

/* Drains an agent that is in no capture. */
void sequence_drain(struct sequence *sequence);
