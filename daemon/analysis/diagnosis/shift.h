/* Finds a stretch in which a series stands at a higher level. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/step_cost.h"

struct level_series {
    float *values;           /* logarithms */
    const uint16_t *classes; /* below STEP_COST_CLASSES, or NULL; each has a level of its own */
    size_t count;
};

struct shift {
    size_t first, end;
    double rise;             /* as a logarithm */
    bool has_start, has_end; /* whether like values on that side show it: else it may go on */
};

/*
 * The clearest stretch that is higher by `least_rise` or more, and by far more than chance would
 * make it. The rise is taken off its values, so that another call finds the next. False if there is
 * none.
 */
bool shift_take(struct level_series *series, double least_rise, struct shift *ret);
