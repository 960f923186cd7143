#include "import/merge/alignment.h"

#include <stdbool.h>

/* No working clock drifts faster. More is a jump, as when a virtual machine was paused. */
#define DRIFT_MAX 1e-3
#define BOUND_MAX_NS 0x1p60

static int64_t round_bound(double bound_ns)
{
    return (int64_t)ceil(fmin(bound_ns, BOUND_MAX_NS));
}

static struct alignment fit_one(struct fix fix, int64_t duration_ns)
{
    double farthest_ns =
        fmax(fabs((double)fix.time_ns), fabs((double)duration_ns - (double)fix.time_ns));

    return (struct alignment){ fix.shift_ns, 0,
                               round_bound((double)fix.bound_ns + DRIFT_ASSUMED * farthest_ns) };
}

/* The farthest that any line through both fixes lies from the alignment at that time. */
static double error_at(const struct alignment *alignment, struct fix a, struct fix b,
                       int64_t time_ns)
{
    double x = (double)(time_ns - a.time_ns) / (double)(b.time_ns - a.time_ns);
    double measured_ns = (double)(b.shift_ns - a.shift_ns) * x;
    double applied_ns =
        (double)(alignment->shift_ns - a.shift_ns) + alignment->rate * (double)time_ns;

    return fabs(measured_ns - applied_ns) + (double)a.bound_ns * fabs(1 - x) +
           (double)b.bound_ns * fabs(x);
}

/* A change that the round trips could explain is not corrected: durations then stay exact. */
static struct alignment fit_two(struct fix a, struct fix b, int64_t duration_ns)
{
    int64_t change_ns = b.shift_ns - a.shift_ns;
    double rate = (double)change_ns / (double)(b.time_ns - a.time_ns);
    struct alignment line = { a.shift_ns + change_ns / 2 };

    if (fabs((double)change_ns) > (double)(a.bound_ns + b.bound_ns) && fabs(rate) <= DRIFT_MAX)
        line = (struct alignment){ a.shift_ns - llround(rate * (double)a.time_ns), rate };
    line.bound_ns = round_bound(fmax(error_at(&line, a, b, 0), error_at(&line, a, b, duration_ns)));
    return line;
}

struct alignment alignment_fit(const struct fix *fixes, size_t count, int64_t duration_ns)
{
    struct fix a = fixes[0], b = fixes[count - 1];
    struct alignment one = fit_one(a.bound_ns <= b.bound_ns ? a : b, duration_ns);

    if (a.time_ns == b.time_ns)
        return one;

    /* Fixes that lie close together say little of a long window, unless they show a drift. */
    struct alignment two = fit_two(a, b, duration_ns);
    bool are_close = 4 * fabs((double)(b.time_ns - a.time_ns)) < (double)duration_ns;
    bool agree = fabs((double)(b.shift_ns - a.shift_ns)) <= (double)(a.bound_ns + b.bound_ns);

    return are_close && agree && one.bound_ns < two.bound_ns ? one : two;
}
