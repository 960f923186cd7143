/* Divides a device's time into computing, communication, both and neither. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum occupation {
    OCCUPIED_BY_NOTHING = 0,
    OCCUPIED_BY_COMPUTING = 1,
    OCCUPIED_BY_COMMUNICATION = 2,
    OCCUPIED_BY_BOTH = 3,
};

/* Begins as zeroes but for the first two. */
struct overlap {
    /* Is given adjoining stretches, in order, from the first start to the last end. */
    void (*take)(void *context, enum occupation occupation, int64_t from_ns, int64_t to_ns);
    void *context;
    bool has_begun;
    int64_t told_ns, computing_end_ns, communication_end_ns;
};

/* Order: by start. */
void overlap_add(struct overlap *overlap, bool is_communication, int64_t start_ns, int64_t end_ns);

/* Tells the rest, and returns where it ends. The next operator then begins anew. */
int64_t overlap_finish(struct overlap *overlap);
