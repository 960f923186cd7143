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
#include "record/replay.h"

struct tap;

/* Takes `fd` over. */
int tap_new(struct tap **ret, int fd, uint32_t ring_size, struct error *error);
void tap_free(struct tap *tap);
DEFINE_AUTO(tap)

/* Texts are repaired and terminated. A name has an empty value. */
typedef void catalog_visitor(void *context, enum catalog_kind kind, const char *key,
                             const char *value);

/* Visits the entries from `*offset` on, and moves it past them. False if the catalog is damaged. */
bool tap_read_catalog(struct tap *tap, uint32_t *offset, catalog_visitor *visit, void *context);

/* Forgets what earlier windows left behind. */
void tap_rewind(struct tap *tap);

uint32_t tap_rings(struct tap *tap);

/*
 * Takes what the ring holds. Returns 1 and a segment with its ring, events and bytes; 0 if the
 * ring is empty; -EBADMSG if it is damaged. With `ret` NULL, the bytes are discarded, and only
 * `ret_events` is set.
 */
int tap_drain(struct tap *tap, uint32_t ring, struct segment **ret, int64_t *ret_events);

/* The events that the agent has dropped since the last call, by cause. False if damaged. */
bool tap_take_drops(struct tap *tap, int64_t drops[static AGENT_DROP_SLOTS]);

struct unended_span {
    uint32_t ring, tid, name;
    uint64_t start_ticks;
};

/* Those begun in this window, outermost first. Returns how many. */
size_t tap_unended_spans(struct tap *tap, uint32_t ring, uint32_t window,
                         struct unended_span spans[static RING_DEPTH]);
