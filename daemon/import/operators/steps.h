/* Where each device's time went: computing, communication, both, or neither. */
#pragma once

#include "import/operators/loader.h"

/* In the order of their columns in step_rows. */
enum step_figure {
    STEP_COMPUTING,
    STEP_COMMUNICATION,
    STEP_OVERLAPPED,
    STEP_FREE,
    STEP_BUBBLE,
    STEP_PREPARING,
    STEP_FIGURE_COUNT
};

/* The vendor's figures for a step, in microseconds. They check ours, or stand in for them. */
void steps_note_vendors(struct loader *loader, int64_t device, int64_t step,
                        const struct strview figures[static STEP_FIGURE_COUNT]);

/* From the operators of the output that was just read. */
void steps_compute(struct loader *loader);
