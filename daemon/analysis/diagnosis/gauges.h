/* The samples of the few metrics that rules read, and of power, kept from the one scan of all
 * samples. */
#pragma once

#include <sys/param.h>

#include "analysis/counters.h"

struct gauge {
    const struct series *series; /* NULL if it is not kept */
    readings readings;
};

struct gauges;

/* Keeps the metrics that `is_wanted` picks. `counters` must outlive it. NULL without memory. */
struct gauges *gauges_new(const struct counters *counters, bool (*is_wanted)(const char *metric));
void gauges_free(struct gauges *gauges);
DEFINE_AUTO(gauges)

/* A sample_visitor, whose context is the gauges. */
void gauges_add_sample(void *context, const struct series *series, int64_t time_ns, double value);
const struct gauge *gauges_of(const struct gauges *gauges, const struct series *series);
bool gauges_are_whole(const struct gauges *gauges);

/* A device's or a process's, with COUNT_UNKNOWN for the other; the host's with that for both. NULL
 * if it was not sampled. */
const struct gauge *gauges_find(const struct gauges *gauges, const char *metric, int16_t node,
                                int32_t device, int32_t pid);

/* Reads a gauge at times that never go back. It gives NAN throughout if there is no such gauge. */
struct gauge_cursor {
    const struct gauge *gauge;
    struct spool_cursor next;
    struct reading last; /* the one before it */
};

struct gauge_cursor gauges_cursor(const struct gauges *gauges, const char *metric, int16_t node,
                                  int32_t device, int32_t pid);

/* The value at that time: the latest sample, unless it is stale. */
double gauge_level(struct gauge_cursor *cursor, int64_t time_ns);

/* The rate around that time: the next sample, since each covers the time since the one before. */
double gauge_rate(struct gauge_cursor *cursor, int64_t time_ns);
