/*
 * Where a node's times lie on the reference clock, and how sure that is. No I/O.
 *
 * A reading fixes the offset at one moment, to within half of its round trip, however unevenly
 * that trip was split. Two readings also fix the drift. What is assumed is that both clocks keep
 * their rates; and, where only one reading counts, that those differ by at most DRIFT_ASSUMED.
 */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "session/value.h"

#define DRIFT_ASSUMED 100e-6

/* At `time_ns` of the session, the reference was `shift_ns` ahead, give or take `bound_ns`. */
struct fix {
    int64_t time_ns, shift_ns, bound_ns;
};

struct alignment {
    int64_t shift_ns; /* the reference's time as the window opened */
    double rate;      /* by which the shift grows */
    int64_t bound_ns; /* for all of the window; UNKNOWN if nothing was measured */
};

/* From one fix or two. */
struct alignment alignment_fit(const struct fix *fixes, size_t count, int64_t duration_ns);

/* Keeps the order of any two times, and keeps equal ones equal. */
static inline int64_t alignment_apply(const struct alignment *alignment, int64_t time_ns)
{
    return alignment->shift_ns + time_ns + llround(alignment->rate * (double)time_ns);
}
