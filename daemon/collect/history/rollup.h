/* What happened in some stretch of time, in a form that adds up: minutes to hours, models to nodes.
 */
#pragma once

#include "base/vector.h"
#include "collect/watch/models.h"

/* Each is a sum of readings, followed by their number. */
enum rollup_gauge {
    GAUGE_AICORE_UTIL,
    GAUGE_AICORE_FREQ,
    GAUGE_MEMORY_USED,
    GAUGE_POWER,
    GAUGE_THROTTLED,
    GAUGE_COUNT
};

enum rollup_field {
    /* A node and each of its instances has these for itself, */
    ROLLUP_RECORDED_NS,
    ROLLUP_FIRINGS,
    ROLLUP_DROPPED_EVENTS,
    ROLLUP_SIMULATED_READINGS,
    ROLLUP_GAUGES,
    ROLLUP_MAX_TEMPERATURE = ROLLUP_GAUGES + 2 * GAUGE_COUNT,
    /* and the rest of a node's is the sum of its instances'. */
    ROLLUP_SERVING,
    ROLLUP_MAX_WAITING = ROLLUP_SERVING,
    ROLLUP_MAX_KV_USAGE,
    ROLLUP_SERVED, /* plus an enum served */
    ROLLUP_LEDGER = ROLLUP_SERVED + SERVED_COUNT,
    ROLLUP_FIELDS = ROLLUP_LEDGER + LEDGER_PHASES * CAUSE_COUNT
};

struct rollup {
    double fields[ROLLUP_FIELDS]; /* a maximum is NAN while it is unknown */
    struct histogram latencies[LATENCY_COUNT];
};

#define ROLLUP_GAUGE(gauge) (ROLLUP_GAUGES + 2 * (gauge))
#define ROLLUP_CAUSE(phase, cause) (ROLLUP_LEDGER + (phase)*CAUSE_COUNT + (cause))

/* An empty one, from malloc(). NULL without memory. */
struct rollup *rollup_new(void);
void rollup_clear(struct rollup *rollup);

/* Adds to a sum, or raises a maximum. NAN does neither. */
void rollup_add(struct rollup *rollup, enum rollup_field field, double value);
void rollup_add_reading(struct rollup *rollup, enum rollup_gauge gauge, double value);
void rollup_merge(struct rollup *into, const struct rollup *from);

typedef VECTOR(unsigned char) rollup_bytes;

/* Replaces the bytes, with none if the rollup is empty. False without memory. */
bool rollup_encode(const struct rollup *rollup, rollup_bytes *bytes);
/* Adds the latencies, and the fields from `first` on. False if the bytes are damaged. */
bool rollup_merge_encoded(struct rollup *into, const void *bytes, size_t size,
                          enum rollup_field first);
