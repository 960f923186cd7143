/*
 * Each instance's rates and latencies over the last seconds, for a live view.
 *
 * Events are counted on the event loop as they are drained, in a slot for each second, so the cost
 * does not grow with the length of a capture. They also add to each model's totals, which are all
 * that is held while nothing records. The figures are estimates; a session's are exact.
 */
#pragma once

#include <jansson.h>

#include "collect/watch/models.h"
#include "session/record/segment.h"

#define TRAFFIC_PERIOD_S 10

/* Of all instances. All zeroes is a new one, and it owns no memory once each feed has ended. */
struct traffic {
    struct tally *tallies;
    struct flights *flights;
    uint64_t tallies_opened;
    struct models models;
};

/* One process. Its owner fills in the first five, and keeps them up to date. */
struct feed {
    struct traffic *traffic;
    uint64_t instance; /* a hash of what identifies it */
    int64_t clock_offset_ns;
    int64_t since_ns; /* when it began to record */
    const char *name; /* of the instance; read only during feed_segment() */
    struct tally *tally;
};

void feed_segment(struct feed *feed, const struct segment *segment, int64_t now_ns);
/* It has stopped recording. An instance is forgotten with its last feed. */
void feed_end(struct feed *feed);

/* The figures of the feed's whole instance. NULL without memory. */
json_t *feed_describe(const struct feed *feed, int64_t now_ns);
