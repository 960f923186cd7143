/*
 * The daemon's end of an agent's arena. The agent can change any byte of it at any time, so
 * everything is copied first and checked after.
 *
 * Only the header is mapped. Records are read through the descriptor, which keeps the agents'
 * rings out of the daemon's memory and cannot fault.
 */
#pragma once

#include "base/error.h"
#include "base/vector.h"
#include "proto/arena.h"
#include "session/record/segment.h"

struct arena_reader;

/* Takes `fd` over. */
int arena_reader_new(struct arena_reader **ret, int fd, uint32_t ring_size, struct error *error);
void arena_reader_free(struct arena_reader *reader);
DEFINE_AUTO(arena_reader)

/* Bits of enum activity. */
unsigned arena_reader_activities(struct arena_reader *reader);

uint32_t arena_reader_catalog_size(struct arena_reader *reader);
/* The entries between two of those sizes, from malloc(). NULL if they are damaged. */
char *arena_reader_copy_catalog(struct arena_reader *reader, uint32_t start, uint32_t end);

/* Forgets what earlier windows left behind. */
void arena_reader_rewind(struct arena_reader *reader);

uint32_t arena_reader_rings(struct arena_reader *reader);
/* In bytes. */
uint32_t arena_reader_waiting(struct arena_reader *reader, uint32_t ring);

/*
 * Takes what the ring holds. Returns 1 and a segment with its ring, events and bytes; 0 if the
 * ring is empty; -EBADMSG if it is damaged. With `ret` NULL, the bytes are discarded, and only
 * `ret_events` is set.
 */
int arena_reader_drain(struct arena_reader *reader, uint32_t ring, struct segment **ret,
                       int64_t *ret_events);

/* The events that the agent has dropped since the last call, by cause. False if damaged. */
bool arena_reader_take_drops(struct arena_reader *reader, int64_t drops[static AGENT_DROP_SLOTS]);

struct unended_span {
    uint32_t ring, tid, name;
    uint64_t start_ticks;
};

/* Those begun in this window, outermost first. Returns how many. */
size_t arena_reader_unended_spans(struct arena_reader *reader, uint32_t ring, uint32_t window,
                                  struct unended_span spans[static RING_DEPTH]);
