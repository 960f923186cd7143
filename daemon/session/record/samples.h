/* Values over time: sampled metrics, and agents' counters. */
#pragma once

#include "session/record/sources.h"

struct series_key {
    const char *metric; /* static, and known by its address */
    int device;         /* or -1 */
    pid_t pid;          /* or 0 */
    int64_t period_ns;  /* at most one value is kept for each, or all with 0 */
    int64_t row, due_ns;
};

struct samples {
    struct writer *writer;
    int64_t series_rows;
    VECTOR(struct series_key) series;
    size_t next; /* samples come in the same order each time, so the search starts here */
};

void samples_add(struct samples *samples, struct series_key key, int64_t time_ns, double value);
void samples_add_counter(struct samples *samples, const struct source *source,
                         struct source_name *name, int64_t time_ns, double value);
void samples_clear(struct samples *samples);
