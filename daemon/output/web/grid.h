/* Numbered lines of values, over equal slices of a stretch of time. */
#pragma once

#include <stdio.h>

#include "session/rows.h"

/* How what falls into one slice becomes one value. */
enum join {
    JOIN_MAX,
    JOIN_MIN,
    JOIN_SUM,
    JOIN_COVER, /* the share of the slice that intervals cover; overlapping ones add up */
};

struct grid_line {
    enum join join;
    double *values; /* NULL until it has one. An extreme of nothing is NAN */
};

struct grid {
    int64_t from_ns, to_ns;
    double slice_ns;
    size_t points, line_count;
    bool is_out_of_memory;
    struct grid_line lines[];
};

/* `from_ns` lies before `to_ns`. NULL without memory. */
struct grid *grid_new(int64_t from_ns, int64_t to_ns, size_t points, size_t line_count);
void grid_free(struct grid *grid);
DEFINE_AUTO(grid)

/* The nearest slice. */
size_t grid_slice_at(const struct grid *grid, int64_t time_ns);
int64_t grid_slice_start_ns(const struct grid *grid, size_t slice);

/* These two ignore what is unknown or lies outside. A line is always joined in the same way. */
void grid_add(struct grid *grid, size_t line, enum join join, int64_t time_ns, double value);
void grid_cover(struct grid *grid, size_t line, int64_t from_ns, int64_t to_ns);

/* Once, after the last of those. False if memory ran out. */
bool grid_finish(struct grid *grid);

/* A grid of `points` slices, each of which joins `factor` of these. NULL without memory. */
struct grid *grid_coarsen(const struct grid *grid, size_t first, size_t factor, size_t points);

/* The values alone: they are read into a new grid of the same shape. False if they end early. */
void grid_write(const struct grid *grid, FILE *out);
bool grid_read(struct grid *grid, FILE *in);
