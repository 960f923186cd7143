#include "analysis/diagnosis/stages.h"

#define STALL_NS (5 * NS_PER_S)
#define STALL_FACTOR 20
#define TOKENS_IN_FIXED_COST 256.0 /* about where an NPU stops waiting for its weights */

/* What the host seemed to have lost turns out to have another cause. */
static void book_gap(struct step *step, enum loss loss, int64_t time_ns)
{
    int64_t *lost_ns = step->gap_lost_ns;
    int64_t room_ns = step->begin_ns - step->from_ns - losses_sum(lost_ns) + lost_ns[LOSS_HOST];

    time_ns = clamp(time_ns, 0, room_ns);
    lost_ns[loss] += time_ns;
    lost_ns[LOSS_HOST] = MIN(lost_ns[LOSS_HOST], room_ns - time_ns);
}

static void book_pause(struct replica *replica, enum loss loss, struct time_range pause)
{
    for (size_t i = replica_step_at(replica, pause.start_ns); i < replica->steps.count; i++) {
        struct step *step = &replica->steps.items[i];

        if (step->from_ns >= pause.end_ns)
            break;
        book_gap(step, loss,
                 overlap_ns(pause.start_ns, pause.end_ns, step->from_ns, step->begin_ns));
        step_book(step, loss,
                  overlap_ns(pause.start_ns, pause.end_ns, step->begin_ns, step->end_ns));
    }
}

/* A pause in the scheduler or in any rank stops them all, and two at once count once. */
static bool book_pauses(struct replica *replica, enum activity activity, enum loss loss)
{
    AUTO_SPOOL time_ranges pauses = { 0 };
    int64_t booked_ns = -TIME_MAX;

    VECTOR_FOREACH (process, &replica->processes)
        SPOOL_FOREACH (pause, &(*process)->spans[activity])
            if (!process_only_fronts(*process) && !spool_push(&pauses, *pause))
                return false;
    if (!spool_sort(&pauses, time_range_compare))
        return false;
    SPOOL_FOREACH (pause, &pauses) {
        if (pause->end_ns > booked_ns)
            book_pause(replica, loss,
                       (struct time_range){ MAX(pause->start_ns, booked_ns), pause->end_ns });
        booked_ns = MAX(booked_ns, pause->end_ns);
    }
    return true;
}

/* Short prompts hide in a step's fixed cost, so their pace says nothing of a long one's. */
static double least_prefill_ns(const struct replica *replica, const struct step *step)
{
    return step->batch ? replica->least_step_ns * step->batch->prefill_tokens / TOKENS_IN_FIXED_COST
                       : 0;
}

static void book_stall(const struct replica *replica, struct step *step, int64_t usual_ns)
{
    int64_t gap_ns = step->begin_ns - step->from_ns - step->gap_lost_ns[LOSS_GC] -
                     step->gap_lost_ns[LOSS_COMPILE];
    int64_t took_ns = gap_ns + step_work_ns(step);

    if (took_ns < STALL_NS ||
        (double)took_ns / STALL_FACTOR < fmax((double)usual_ns, least_prefill_ns(replica, step)))
        return;
    book_gap(step, LOSS_STALL, gap_ns);
    step_book(step, LOSS_STALL, step_work_ns(step) - usual_ns);
}

bool losses_book(struct replica *replica)
{
    if (!book_pauses(replica, ACTIVITY_GC, LOSS_GC) ||
        !book_pauses(replica, ACTIVITY_COMPILE, LOSS_COMPILE) || !baseline_measure(replica))
        return false;
    if (!replica->has_steps)
        return true;

    /* Where steps were dropped, a gap shows nothing. */
    VECTOR_FOREACH (step, &replica->steps)
        if (replica->has_drops)
            step->gap_lost_ns[LOSS_HOST] = 0;
        else
            book_stall(replica, step, step->batch ? step->usual_ns : step[-1].usual_ns);
    return true;
}
