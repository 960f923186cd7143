/* One pass over /proc and /sys: reading their files, and turning their counters into samples. */
#pragma once

#include "base/vector.h"
#include "collect/sampling/metrics.h"
#include "collect/sampling/sampler.h"

#define ROUND_FILE_SIZE 4096

typedef VECTOR(struct sample) sample_vector;

struct round {
    const char *root;
    int64_t now_ns;
    sample_vector samples;
    char text[ROUND_FILE_SIZE];
};

/* The start of a file below the root, valid until the next call; NULL if it cannot be read. */
const char *round_read(struct round *round, const char *format, ...) PRINTF(2);

/* Drops a value that is NAN or out of its metric's range. */
void round_add(struct round *round, enum metric_id id, pid_t pid, double value);

/* The number after `label` at the start of a line. NAN if there is none, or `text` is NULL. */
double number_after(const char *text, const char *label);

/* The number that is word `index` of `text`, from 0. NAN if there is none, or `text` is NULL. */
double number_at(const char *text, unsigned index);

/*
 * The kernel counts CPU time in steps of 10 ms, so between two samples at 50 Hz a steady load
 * would read 0, 50 or 100 %. A ratio is therefore taken over at least the last half second.
 */
#define RATIO_POINTS 16

struct ratio {
    struct ratio_point {
        int64_t time_ns;
        double part, whole;
    } points[RATIO_POINTS]; /* newest first */
    size_t count;
};

/* Takes two counters. Gives the growth of `part` in percent of that of `whole`, or NAN. */
double ratio_update(struct ratio *ratio, int64_t now_ns, double part, double whole);
