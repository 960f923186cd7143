#include "analysis/diagnosis/stages.h"
#include "analysis/diagnosis/step_fit.h"

/* An engine with nothing to run may hold a request back on purpose, but not for this long. */
#define IDLE_PATIENCE_NS NS_PER_S
/* For a session in which no step ended, so that none tells what is due. */
#define HANG_NS (5 * NS_PER_S)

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

static int64_t paused_ns(const int64_t lost_ns[static LOSS_COUNT])
{
    return lost_ns[LOSS_GC] + lost_ns[LOSS_COMPILE];
}

/* From the end of the step before, if requests were in the engine then; less the pauses. */
static int64_t turnaround_ns(const struct step *step)
{
    return step->gap_lost_ns[LOSS_HOST] + step_work_ns(step);
}

/* A host that runs ahead of its devices can pause without holding them up. */
static void forgive_hidden_pauses(struct step *step, double due_ns)
{
    double hidden_ns = due_ns - (double)turnaround_ns(step);

    if (hidden_ns <= 0 || !(step->is_overlapped || step->batch->pace.set_by == PACE_DEVICE))
        return;

    double kept = 1 - ratio(hidden_ns, (double)paused_ns(step->step_lost_ns));
    step->step_lost_ns[LOSS_GC] = part_of(step->step_lost_ns[LOSS_GC], kept);
    step->step_lost_ns[LOSS_COMPILE] = part_of(step->step_lost_ns[LOSS_COMPILE], kept);
}

/* Of the time beyond what was due, the gap has as much as it is longer than the usual one. */
static void book_stall(struct step *step, const struct step_estimate *due, int64_t usual_gap_ns)
{
    int64_t gap_ns = step->begin_ns - step->from_ns - paused_ns(step->gap_lost_ns);

    if (step->gap_lost_ns[LOSS_HOST] == 0 && gap_ns < IDLE_PATIENCE_NS)
        gap_ns = 0;

    int64_t took_ns = gap_ns + step_work_ns(step);
    if (due->most_ns > 0 ? !step_estimate_is_stall(due, (double)took_ns) : took_ns < HANG_NS)
        return;

    int64_t stalled_ns = took_ns - (int64_t)due->ns;
    gap_ns = clamp(gap_ns - usual_gap_ns, 0, stalled_ns);
    book_gap(step, LOSS_STALL, gap_ns);
    step_book(step, LOSS_STALL, stalled_ns - gap_ns);
}

static bool book_stalls(struct replica *replica)
{
    CLEANUP(step_fit_clear) struct step_fit fit = { 0 };
    struct step_estimate due = { 0 };
    int64_t usual_gap_ns = 0;

    if (!step_fit_make(&fit, replica, turnaround_ns))
        return false;
    replica->slowdowns = fit.slowdowns;
    for (size_t i = 0; i < fit.count; i++) {
        struct step *step = &replica->steps.items[i];

        due = step_cost_estimate(fit.cost, &fit.shapes[i]);
        due.ns *= step_fit_factor(&fit, i);
        due.most_ns *= step_fit_factor(&fit, i);
        forgive_hidden_pauses(step, due.ns);
        if (!replica->has_drops)
            book_stall(step, &due, usual_gap_ns);
        usual_gap_ns = step->gap_lost_ns[LOSS_HOST] ?: usual_gap_ns;
    }
    /* After the last step, one like it was due, and none of the time was its work. */
    due.ns = 0;
    if (!replica->has_drops)
        book_stall(&replica->steps.items[fit.count], &due, 0);
    return true;
}

bool losses_book(struct replica *replica)
{
    if (!book_pauses(replica, ACTIVITY_GC, LOSS_GC) ||
        !book_pauses(replica, ACTIVITY_COMPILE, LOSS_COMPILE))
        return false;
    if (!replica->has_steps)
        return true;

    /* Where steps were dropped, a gap shows nothing. */
    VECTOR_FOREACH (step, &replica->steps)
        if (replica->has_drops)
            step->gap_lost_ns[LOSS_HOST] = 0;
    return book_stalls(replica);
}
