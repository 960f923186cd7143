/*
 * Turns one link's cumulative counts into rates.
 *
 * When a count was true is known only roughly: the call may take long, and HCCS counts come from a
 * cache that is renewed twice a second. So each reading has the bounds of its moment, and a rate is
 * given once the time between two of them is known to a tenth. The intervals do not overlap.
 */
#pragma once

#include <stddef.h>

#include "collect/sampling/dcmi.h"
#include "collect/sampling/sampler.h"
#include "collect/sampling/wire.h"

#define HCCS_FIRST_LINK 1
#define HCCS_LAST_LINK 7
#define LINK_SAMPLES_MAX (2 + HCCS_LAST_LINK)

struct moment {
    int64_t earliest_ns, latest_ns;
};

/* All zeroes but for `kind` is a new one. */
struct link_meter {
    enum link_kind kind;
    bool has_counts, has_rates;
    struct wire_counts counts;     /* the latest */
    double rates[WIRE_COUNTS_MAX]; /* a second, over the last interval */

    int64_t read_ns, changed_ns; /* when the counts were last asked for, and first seen */
    bool is_measuring, is_first_moment;
    struct moment since; /* the start of the present interval */
    uint64_t growth[WIRE_COUNTS_MAX];
};

/* Takes counts that were read between those times. Tells whether there are new rates. */
bool link_meter_add(struct link_meter *meter, const struct wire_counts *counts, int64_t start_ns,
                    int64_t end_ns);

/* The next interval starts with the next reading. */
void link_meter_restart(struct link_meter *meter);

/* What a session keeps of the rates. Gives the count. */
size_t link_meter_samples(const struct link_meter *meter, int device, int64_t time_ns,
                          struct sample samples[static LINK_SAMPLES_MAX]);

/* Bytes a second over all HCCS links. `first` is HCCS_TX_FLITS or HCCS_RX_FLITS. */
double link_meter_hccs_bytes(const struct link_meter *meter, size_t first);
