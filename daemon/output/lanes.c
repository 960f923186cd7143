#include "output/lanes.h"

#include <stdlib.h>

static void update_node(struct lanes *lanes, size_t node)
{
    int64_t left = lanes->free_from[2 * node], right = lanes->free_from[2 * node + 1];

    lanes->free_from[node] = left < right ? left : right;
}

static bool grow(struct lanes *lanes)
{
    size_t old = lanes->capacity, capacity = old ? 2 * old : 1;
    int64_t *tree = calloc(2 * capacity, sizeof(*tree));

    if (!tree)
        return false;
    for (size_t i = 0; i < capacity; i++)
        tree[capacity + i] = i < old ? lanes->free_from[old + i] : INT64_MIN;
    free(lanes->free_from);
    *lanes = (struct lanes){ tree, capacity };
    for (size_t node = capacity - 1; node > 0; node--)
        update_node(lanes, node);
    return true;
}

ptrdiff_t lanes_place(struct lanes *lanes, int64_t start, int64_t end)
{
    size_t leaf = 1;

    if ((lanes->capacity == 0 || lanes->free_from[1] > start) && !grow(lanes))
        return -1;
    while (leaf < lanes->capacity)
        leaf = 2 * leaf + (lanes->free_from[2 * leaf] > start);
    lanes->free_from[leaf] = end;
    for (size_t node = leaf / 2; node > 0; node /= 2)
        update_node(lanes, node);
    return (ptrdiff_t)(leaf - lanes->capacity);
}

void lanes_clear(struct lanes *lanes)
{
    free(lanes->free_from);
    *lanes = (struct lanes){ 0 };
}

bool nest_place(struct nest *nest, int64_t start, int64_t end)
{
    unsigned depth = nest->depth;
    int64_t limit = depth > 0 ? nest->innermost_end : INT64_MAX;

    while (depth > 0 && start < nest->starts[depth - 1])
        limit = nest->starts[--depth];
    if (end > limit || depth == NEST_DEPTH_MAX)
        return false;
    nest->starts[depth] = start;
    nest->depth = depth + 1;
    nest->innermost_end = end;
    return true;
}
