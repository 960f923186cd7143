/*
 * Turns readings of the cycle counter into CLOCK_MONOTONIC.
 *
 * The map is a continuous, rising line of straight pieces that never changes behind the latest
 * reading. So a span and its parent, converted minutes apart, still nest.
 */
#pragma once

#include <stdint.h>

#include "base/vector.h"

/* Both clocks at one moment. */
struct clock_pair {
    uint64_t ticks;
    int64_t ns;
};

struct tick_piece {
    struct clock_pair start;
    double ns_per_tick;
};

struct tick_map {
    VECTOR(struct tick_piece) pieces;
    struct clock_pair exact; /* the latest pair that the line passes through */
    struct clock_pair latest;
};

struct clock_pair clock_pair_now(void);

/* Pairs come in order. Ticks up to the latest can be converted once there are two. */
void tick_map_add(struct tick_map *map, struct clock_pair pair);
int64_t tick_map_ns(const struct tick_map *map, uint64_t ticks);
void tick_map_clear(struct tick_map *map);
