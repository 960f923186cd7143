/* Reads one chip's counters, and tells measurements from what only looks like one. */
#pragma once

#include "collect/sampling/child/library.h"

struct chip {
    struct chip_address address;
    uint32_t unsupported; /* a bit for each query that the driver refused for good */
    int64_t details_due_ns, ecc_due_ns;
    bool has_own_power; /* else only the card's controller knows it */
    bool was_busy, showed_bandwidth;
    unsigned hccs_bits;          /* of the counts that the driver has given, or 0 */
    struct wire_details details; /* kept, so that a fault's text is fetched once */
};

void chip_read(struct chip *chip, bool wants_all, struct wire_reading *reading);

/* Gives the driver's code. */
int chip_count_link(struct chip *chip, enum link_kind link, struct wire_counts *counts);
