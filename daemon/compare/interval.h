/*
 * How sure a difference between two sides is. No I/O. NAN stands for unknown.
 *
 * Neighbouring requests share batches and a queue, so they are far from independent. A run is
 * therefore cut into consecutive blocks, and a figure's error is judged by how the blocks differ.
 * Reruns differ by more than that, so with several runs a side their own spread is used.
 */
#pragma once

#include <stdint.h>

#include "analysis/statistics.h"

#define BLOCKS 10

/* One run's figure. */
struct estimate {
    double value;
    double relative_variance; /* of the figure, within its run */
};

struct observation {
    int64_t time_ns;
    double value;
};

typedef VECTOR(struct observation) observations;

#define STATISTIC_MEAN (-1) /* otherwise a statistic is an enum percentile */

/* Puts the observations in time order. NAN if they are too few for it, or without memory. */
double block_variance(observations *sample, int statistic);
/* From a figure's values in each block, and overall. */
double relative_variance(const double blocks[static BLOCKS], double overall);

struct difference {
    double a, b;              /* geometric means over the runs */
    double change, low, high; /* (b - a) / a, and its 95 % interval */
};

struct difference difference_between(const struct estimate *a, size_t a_count,
                                     const struct estimate *b, size_t b_count);

enum gate_result {
    GATE_PASS,
    GATE_INCONCLUSIVE,
    GATE_FAIL
};

/* `limit` is how much worse B may be, as a share. `sign` is 1 where more is worse, else -1. */
enum gate_result difference_gate(const struct difference *difference, int sign, double limit);
