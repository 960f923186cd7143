/*
 * Durations in fixed memory, in log-linear bins: to 2.5 %, from 10 µs to over two hours. The bins
 * are decimal, so that round numbers such as 15 ms are edges, and Prometheus's buckets are exact.
 */
#pragma once

#include <stdint.h>

#define HISTOGRAM_BINS (20 + 9 * 70) /* below 10 µs, and then nine decades */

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
