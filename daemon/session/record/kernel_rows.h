/* One device's kernels, in the order of their starts, into the tables that an import fills. */
#pragma once

#include "session/record/kernel_kinds.h"
#include "session/record/step_intervals.h"

struct live_kernel {
    int64_t start_ns, end_ns;
    struct kernel_identity identity;
    uint32_t group; /* of a collective, as a name */
    uint16_t stream;
};

/* What the devices of a session share. Begins as zeroes but for the writer in `kinds`. */
struct kernel_tables {
    struct kernel_kinds kinds;
    int64_t last_operator, last_collective, last_track, last_step_row;
};

/* A stream, or a group of ranks. */
struct kernel_lane {
    uint32_t key;
    bool is_group;
    int64_t track;
    char group_id[GROUP_ID_SIZE];
};

/* Begins as zeroes but for the first three. */
struct kernel_rows {
    struct kernel_tables *tables;
    const struct source *source;
    int64_t profile;
    VECTOR(struct kernel_lane) lanes;
    struct ai_cpu_watch ai_cpu;
    struct step_interval step; /* of the stretch; all zeroes between steps */
    struct stretch stretch;
    int64_t step_row, between_row; /* rowids, or 0 for none yet */
    struct stretch_times between;  /* the stretches that were in no step */
    int64_t collective_end_ns;     /* the latest, of those that MSPTI gave as collectives */
    int64_t graph_steps;
    bool has_bare_collectives; /* see as_collective() */
};

/* `step` may be NULL. Returns its fate. */
int kernel_rows_add(struct kernel_rows *rows, const struct live_kernel *reported,
                    const struct step_interval *step);

/* Writes where the time of the present step has gone so far. */
void kernel_rows_flush(struct kernel_rows *rows);
void kernel_rows_clear(struct kernel_rows *rows);
