/*
 * Slices on one track of a trace must nest or lie apart. These put slices that may overlap on as
 * few tracks as they can. In any order the result is valid; in the stated order it is tight. No
 * I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Lanes of slices that lie apart. All zeroes is none. */
struct lanes {
    int64_t *free_from; /* a binary tree over the lanes; each node has its leaves' least */
    size_t capacity;
};

/* The first lane that is free, or -1 without memory. Order: by start. */
ptrdiff_t lanes_place(struct lanes *lanes, int64_t start, int64_t end);
void lanes_clear(struct lanes *lanes);

#define NEST_DEPTH_MAX 80

/*
 * A lane of nested slices, filled from right to left. It remembers the latest slice and those that
 * hold it; what is free in each of them lies between its start and its next one's. All zeroes is
 * an empty one.
 */
struct nest {
    int64_t starts[NEST_DEPTH_MAX];
    int64_t innermost_end;
    unsigned depth;
};

/* False if the slice does not fit. Order: by end, latest first, and a parent before its child. */
bool nest_place(struct nest *nest, int64_t start, int64_t end);
