/*
 * One instance's rates and latencies over the last seconds, for a live view. They are counted by
 * the second, so the cost does not grow with the length of a capture. All that is counted also adds
 * to its model's totals, which are all that is held while nothing records.
 */
#pragma once

#include <jansson.h>

#include "collect/watch/models.h"
#include "proto/records.h"
#include "session/pace.h"

#define TRAFFIC_PERIOD_S 10

struct traffic_second {
    int64_t second;
    int64_t counts[SERVED_COUNT];
    double waiting, kv_usage; /* the most at any step, or NAN */
    struct histogram ttft, itl;
};

/* All zeroes is a new one. */
struct traffic {
    struct model_totals *totals;
    struct traffic_second *latest, seconds[TRAFFIC_PERIOD_S + 1]; /* the latest is still filling */
};

/* Says where what follows is counted. It must come first. */
void traffic_advance(struct traffic *traffic, struct model_totals *totals, int64_t now_ns);

/* A negative amount corrects an earlier one. */
static inline void traffic_count(struct traffic *traffic, enum served what, int64_t amount)
{
    count_add(&traffic->latest->counts[what], amount);
    count_add(&traffic->totals->counts[what], amount);
}

void traffic_add_latency(struct traffic *traffic, enum latency latency, int64_t ns);
void traffic_add_batch(struct traffic *traffic, const struct record_batch *batch);
void traffic_add_pace(struct traffic *traffic, const struct step_pace *pace);

/* `traffic` is NULL if there has been none. Returns NULL without memory. */
json_t *traffic_describe(const struct traffic *traffic, int64_t since_ns, int64_t now_ns);
