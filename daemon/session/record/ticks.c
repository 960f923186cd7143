#include "session/record/ticks.h"

#include <math.h>

#include "proto/clock.h"

#define TOLERANCE_NS 500

/* The tightest of a few tries, since the thread may be interrupted between two reads. */
struct clock_pair clock_pair_now(void)
{
    struct clock_pair best = { 0 };
    uint64_t best_spread = UINT64_MAX;

    for (int try = 0; try < 4; try++) {
        uint64_t before = counter_ticks();
        int64_t ns = monotonic_ns();
        uint64_t spread = counter_ticks() - before;

        if (spread <= best_spread) {
            best = (struct clock_pair){ before + spread / 2, ns };
            best_spread = spread;
        }
    }
    return best;
}

static double slope(struct clock_pair from, struct clock_pair to)
{
    return fmax((double)(to.ns - from.ns) / (double)(to.ticks - from.ticks), 0);
}

int64_t tick_map_ns(const struct tick_map *map, uint64_t ticks)
{
    if (!map->pieces.count)
        return map->latest.ns;

    size_t low = 0, high = map->pieces.count - 1;
    if (ticks >= map->pieces.items[high].start.ticks) /* nearly always */
        low = high;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;

        if (ticks >= map->pieces.items[middle].start.ticks)
            low = middle;
        else
            high = middle - 1;
    }

    const struct tick_piece *piece = &map->pieces.items[low];
    double ns = (double)(int64_t)(ticks - piece->start.ticks) * piece->ns_per_tick;
    return piece->start.ns + (ns > 0x1p61 || ns < -0x1p61 ? INT64_C(1) << 61 : (int64_t)ns);
}

/* Steers from where the line has got to, to the pair; then goes on at the rate seen lately. */
static void bend(struct tick_map *map, struct clock_pair pair)
{
    struct clock_pair from = { map->latest.ticks, tick_map_ns(map, map->latest.ticks) };

    if (!vector_reserve(&map->pieces, 2))
        return;
    map->pieces.items[map->pieces.count++] = (struct tick_piece){ from, slope(from, pair) };

    struct clock_pair reached = { pair.ticks, tick_map_ns(map, pair.ticks) };
    map->pieces.items[map->pieces.count++] =
        (struct tick_piece){ reached, slope(map->exact, pair) };
    map->exact = pair;
}

void tick_map_add(struct tick_map *map, struct clock_pair pair)
{
    if (!map->latest.ticks || pair.ticks < map->latest.ticks) { /* a suspend can reset it */
        map->pieces.count = 0;
        map->exact = pair;
    } else if (pair.ticks > map->latest.ticks &&
               llabs(tick_map_ns(map, pair.ticks) - pair.ns) > TOLERANCE_NS) {
        bend(map, pair);
    }
    map->latest = pair;
}

void tick_map_clear(struct tick_map *map)
{
    vector_clear(&map->pieces);
}
