/*
 * How sure a difference between two sides is. NAN stands for unknown.
 *
 * Neighbouring requests share batches and a queue, so they are far from independent. A run is
 * therefore cut into consecutive blocks, and a figure's error is judged by how the blocks differ.
 * Reruns differ by more than that, so with several runs a side their own spread is used. One run
 * cannot show that spread, so a wide one is assumed.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "analysis/statistics.h"

#define BLOCKS 10
#define CONFIDENCE 0.95
#define ASSUMED_RERUN_SPREAD 0.15 /* the standard deviation of a figure's logarithm */

/* One run's figure. */
struct estimate {
    double value;
    double relative_variance; /* of the figure, within its run */
    double host_effect;       /* how far a busy host may have moved the figure's logarithm */
    bool is_input;            /* the load tester chose it, so the host cannot change it */
    int64_t started_ns;       /* the run's, since the Unix epoch */
};

struct observation {
    int64_t time_ns;
    double value;
};

typedef SPOOL(struct observation) observations;

#define STATISTIC_MEAN (-1) /* otherwise a statistic is an enum percentile */

/* Puts the observations in time order. NAN if they are too few for it, or without memory. */
double block_variance(observations *sample, int statistic);
/* From a figure's values in each block, and overall. */
double relative_variance(const double blocks[static BLOCKS], double overall);

/* A side's figure in logarithms, where a ratio is a difference. */
struct log_mean {
    size_t runs;
    double mean, host_effect;
    double seen_variance;     /* of one run, as far as the runs show it */
    double variance, degrees; /* of the mean */
};

struct difference {
    double a, b;              /* geometric means over the runs */
    double change, low, high; /* (b - a) / a, and its interval */
    struct log_mean sides[2];
};

/* The interval is at CONFIDENCE, and reaches further by what a busier host could explain. */
struct difference difference_between(const struct estimate *a, size_t a_count,
                                     const struct estimate *b, size_t b_count);
struct difference difference_at(struct difference difference, double confidence);

enum gate_result {
    GATE_PASS,
    GATE_INCONCLUSIVE,
    GATE_FAIL
};

extern const char *const gate_result_names[];

/* `limit` is how much worse B may be, as a share. `sign` is 1 where more is worse, else -1. */
enum gate_result difference_gate(const struct difference *difference, int sign, double limit);

#define RUNS_NEEDED_MAX 1000

/*
 * The runs a side that would decide the gate four times in five, if the change and the spread are
 * what they seem to be, or if B is unchanged and the interval allows that. At most RUNS_NEEDED_MAX.
 */
size_t difference_runs_needed(const struct difference *difference, int sign, double limit,
                              double confidence);
