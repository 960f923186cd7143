#include "session/operators/stretch.h"

#include <sys/param.h>

static void add_time(void *context, enum occupation occupation, int64_t from_ns, int64_t to_ns)
{
    struct stretch_times *times = context;
    int64_t time_ns = to_ns - from_ns;

    times->computing_ns += occupation & OCCUPIED_BY_COMPUTING ? time_ns : 0;
    times->communication_ns += occupation & OCCUPIED_BY_COMMUNICATION ? time_ns : 0;
    times->overlapped_ns += occupation == OCCUPIED_BY_BOTH ? time_ns : 0;
    times->free_ns += occupation == OCCUPIED_BY_NOTHING ? time_ns : 0;
}

void stretch_add(struct stretch *stretch, enum operator_role role, int64_t start_ns, int64_t end_ns)
{
    struct stretch_times *times = &stretch->times;

    if (stretch_is_empty(stretch))
        times->start_ns = start_ns;
    stretch->overlap.take = add_time;
    stretch->overlap.context = times;
    overlap_add(&stretch->overlap, role != ROLE_COMPUTING, start_ns, end_ns);
    if (role == ROLE_BUBBLE)
        times->bubble_ns = MIN(times->bubble_ns + (end_ns - start_ns), INT64_MAX / 2);
}

struct stretch_times stretch_measure(const struct stretch *stretch)
{
    struct stretch_times times = stretch->times;
    struct overlap rest = stretch->overlap;

    rest.context = &times;
    times.end_ns = overlap_finish(&rest);
    return times;
}

/* The AI CPU takes the place of communication in this overlap analysis. */
static void take_alone(void *context, enum occupation occupation, int64_t from_ns, int64_t to_ns)
{
    const struct ai_cpu_watch *watch = context;

    if (occupation == OCCUPIED_BY_COMMUNICATION)
        watch->take(watch->context, watch->kind, to_ns - from_ns);
}

void ai_cpu_watch_add(struct ai_cpu_watch *watch, int64_t kind, bool is_on_ai_cpu, int64_t start_ns,
                      int64_t end_ns)
{
    watch->overlap.take = take_alone;
    watch->overlap.context = watch;
    overlap_add(&watch->overlap, is_on_ai_cpu, start_ns, end_ns);
    if (is_on_ai_cpu && (!watch->kind || end_ns > watch->end_ns)) {
        watch->kind = kind;
        watch->end_ns = end_ns;
    }
}

void ai_cpu_watch_finish(struct ai_cpu_watch *watch)
{
    overlap_finish(&watch->overlap);
}
