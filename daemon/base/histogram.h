/*
 * Durations in fixed memory, in log-linear bins: to 0.85 %, from 0.6 µs to 100 minutes. The bins
 * are decimal, so that round numbers such as 15 ms are edges, and Prometheus's buckets are exact.
 * The history file stores bins by their numbers, so other bins take a new version of its format.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#define HISTOGRAM_BINS (60 + 10 * 210) /* below 0.6 µs, and then ten decades */

/* All zeroes is an empty one. */
struct histogram {
    double sum_ns;
    int64_t last_ns; /* and its bin: a step gives all its requests the same gap */
    unsigned last_bin;
    uint64_t bins[HISTOGRAM_BINS];
};

/* A negative duration counts as 0. */
void histogram_add(struct histogram *histogram, int64_t ns);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* Of the durations up to `ns`, which should be an edge, or INT64_MAX for all. */
uint64_t histogram_count(const struct histogram *histogram, int64_t ns);
/* By the nearest rank. NAN if it is empty. */
double histogram_percentile_ms(const struct histogram *histogram, unsigned percent);

/* {"count", "mean", "p50", "p90", "p99"} in ms, interpolated as a summary's percentiles are. */
json_t *histogram_describe(const struct histogram *histogram);
/* [[ms, count], ...]: the middle of each bin that is not empty, and what it holds. */
json_t *histogram_describe_bins(const struct histogram *histogram);
/* Adds what those two gave, with the bins under the key "bins". */
void histogram_merge_description(struct histogram *into, const json_t *description);
