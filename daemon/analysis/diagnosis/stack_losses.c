/*
 * What only the stacks show of a step: a rank that is slow within the forward pass, and a function
 * that holds the GIL for much of it. Where the device set the pace, they add only the sampling that
 * follows the model, which its events count as the device's time. Each may be in every step, and so
 * makes none unusual. One step has too few samples to tell, so a stretch of steps shares its loss.
 */
#include "analysis/diagnosis/python_bursts.h"
#include "analysis/diagnosis/stages.h"
#include "analysis/diagnosis/step_samples.h"
#include "analysis/stacks/culprits.h"
#include "analysis/statistics.h"

#define STRETCH_NS (2 * NS_PER_S)
#define LEAST_SHARE 0.1
#define LEAST_SAMPLES 8
#define STANDARD_ERRORS 3.5

struct stretch {
    struct step *first, *end;
    double work_ns; /* of the steps that are open */
    double even_ns; /* the part in those without a straggler */
};

/* What one process did in a stretch. */
struct conduct {
    const struct engine_process *process;
    double python_ns;               /* of its costliest function, if there are enough samples */
    double collective_ns, variance; /* waiting in one */
};

struct booking {
    const struct deployment *deployment;
    const struct replica *replica;
    struct profile *profile;
    culprits culprits;
    VECTOR(struct conduct) conducts;
    const struct engine_process *laggard; /* over all the steps together, or NULL */
};

static void booking_clear(struct booking *booking)
{
    profile_free(booking->profile);
    free(booking->culprits.items);
    free(booking->conducts.items);
}

/* Whether nothing better tells what it lost. Peers wait out one rank's pause like its lag. */
static bool is_open(const struct step *step)
{
    return step && step->batch && step->batch->pace.set_by != PACE_HOST &&
           (double)step_stood_ns(step) <= LEAST_SHARE * (double)step_work_ns(step);
}

static bool is_paced(const struct step *step)
{
    return step->batch->pace.set_by != PACE_UNKNOWN;
}

/* Whether the rank was sampling, with its device at the model's end. Samples come in order. */
static bool follows_model(struct spool_cursor *turns, const struct step_sample *sample)
{
    int32_t batch = sample->step->batch->id;
    const struct turn *turn = spool_skip(turns, struct turn, each, each->batch < batch);

    return turn && turn->batch == batch && sample->time_ns >= turn->launched_ns + turn->lag_ns &&
           sample_is_in_sampling(sample);
}

/* Pauses, a straggler's lag and what came before the ranks began are booked already. */
static bool holds_step_up(const struct engine_process *process, struct spool_cursor *turns,
                          const struct step_sample *sample)
{
    const struct step *step = sample->step;

    if (!is_open(step) || sample_is_paused(sample) ||
        (is_paced(step) && !follows_model(turns, sample)) ||
        (step->straggler == process && !(step->lateness == LATE_START && sample->kind->span)))
        return false;
    return sample->time_ns >= step->begin_ns + step->step_lost_ns[LOSS_HOST] &&
           step_awaits(step, process);
}

static bool observe(struct booking *booking, const struct stretch *stretch,
                    const struct engine_process *process)
{
    const struct call_tree *tree = &booking->deployment->stacks->tree;
    struct conduct conduct = { process };
    struct spool_cursor turns = spool_open(&process->turns);
    struct sample_walk walk;
    double weight_ns = 0;

    if (stretch->first->batch)
        turns.index =
            spool_count_before(&process->turns, turn, turn->batch < stretch->first->batch->id);
    profile_reset(booking->profile);
    sample_walk_begin(&walk, booking->deployment, booking->replica, process,
                      stretch->first->begin_ns, stretch->end[-1].end_ns);
    for (const struct step_sample *sample; (sample = sample_walk_next(&walk));) {
        if (!holds_step_up(process, &turns, sample))
            continue;
        weight_ns = (double)sample->weight_ns;
        if (!sample->is_idle && sample->is_hosts_work)
            profile_add(booking->profile, sample->kind, weight_ns);
        if (sample->is_idle && !sample->step->straggler &&
            call_function(tree, sample->kind->call)->wait == WAIT_COLLECTIVE) {
            conduct.collective_ns += weight_ns;
            conduct.variance += weight_ns * weight_ns;
        }
    }
    if (!culprits_find(booking->profile, &booking->culprits))
        return false;
    if (booking->culprits.count && booking->culprits.items[0].samples >= LEAST_SAMPLES)
        conduct.python_ns = booking->culprits.items[0].time_ns;
    return weight_ns == 0 || vector_push(&booking->conducts, conduct);
}

/* Ranks come first. */
static int compare_waits(const void *a, const void *b)
{
    const struct conduct *x = a, *y = b;

    return ORDER(!x->process->is_worker, !y->process->is_worker)
               ?: ORDER(x->collective_ns, y->collective_ns);
}

/* How much less the first rank waited than the median one, once they are sorted; or 0. */
static double find_lag(struct booking *booking)
{
    size_t ranks = 0;

    vector_sort(&booking->conducts, compare_waits);
    VECTOR_FOREACH (conduct, &booking->conducts)
        ranks += conduct->process->is_worker;
    if (ranks < 2 || replica_has_pipeline(booking->replica))
        return 0;

    const struct conduct *least = booking->conducts.items, *median = least + ranks / 2;
    double lag_ns = median->collective_ns - least->collective_ns;
    bool is_sure = least->process == booking->laggard ||
                   lag_ns >= STANDARD_ERRORS * sqrt(least->variance + median->variance);
    return is_sure ? lag_ns : 0;
}

static double large_share(double part_ns, double whole_ns)
{
    double share = ratio(part_ns, whole_ns);

    return share >= LEAST_SHARE ? fmin(share, 1) : 0;
}

/* On a busy host the waits are too noisy to tell. A rank that alone has such a function does. */
static const struct conduct *find_lone_rank(const struct booking *booking, double work_ns)
{
    const struct conduct *lone = NULL;
    size_t ranks = 0, busy = 0;

    VECTOR_FOREACH (conduct, &booking->conducts) {
        ranks += conduct->process->is_worker;
        if (conduct->process->is_worker && conduct->python_ns > 0)
            lone = conduct, busy++;
    }
    if (!lone || busy > 1 || ranks < 2 || replica_has_pipeline(booking->replica))
        return NULL;
    return lone->python_ns >= 2 * LEAST_SHARE * work_ns ? lone : NULL;
}

static bool observe_all(struct booking *booking, const struct stretch *stretch)
{
    booking->conducts.count = 0;
    VECTOR_FOREACH (process, &booking->replica->processes)
        if (!process_only_fronts(*process) && !observe(booking, stretch, *process))
            return false;
    return true;
}

/* A lag that one stretch has too few samples to prove may be plain in all of them. */
static bool find_laggard(struct booking *booking, const struct stretch *whole)
{
    if (!observe_all(booking, whole))
        return false;
    if (booking->conducts.items && large_share(find_lag(booking), whole->work_ns) > 0)
        booking->laggard = booking->conducts.items->process;
    return true;
}

static void book_lag(const struct stretch *stretch, const struct conduct *straggler, double share)
{
    for (struct step *step = stretch->first; step < stretch->end; step++) {
        if (!is_open(step) || step->straggler)
            continue;
        step_book(step, LOSS_RANK, part_of(step_work_ns(step), share));
        step->straggler = straggler->process;
        step->lateness = LATE_FORWARD;
    }
}

/* Gives the function's time to the steps that tell their own, and the rest evenly to the others. */
static void note_python(const struct booking *booking, const struct stretch *stretch,
                        const struct conduct *busiest)
{
    double burst_ns = 0, even_ns = stretch->work_ns;

    for (struct step *step = stretch->first; step < stretch->end; step++) {
        if (is_open(step) && !is_paced(step) && step_awaits(step, busiest->process))
            step->python_ns =
                python_burst_ns(booking->deployment, booking->replica, busiest->process, step);
        burst_ns += (double)step->python_ns;
        even_ns -= step->python_ns ? (double)step_work_ns(step) : 0;
    }

    double kept = ratio(busiest->python_ns, burst_ns);
    double share = ratio(busiest->python_ns - burst_ns, even_ns);
    for (struct step *step = stretch->first; step < stretch->end; step++)
        if (is_open(step))
            step->python_ns = step->python_ns ? part_of(step->python_ns, kept)
                                              : part_of(step_work_ns(step), share);
}

static bool book_stretch(struct booking *booking, const struct stretch *stretch)
{
    if (!observe_all(booking, stretch))
        return false;

    double lag_share = large_share(find_lag(booking), stretch->even_ns);
    const struct conduct *straggler = lag_share > 0 ? booking->conducts.items : NULL;
    const struct conduct *busiest = NULL;
    if (!straggler && (straggler = find_lone_rank(booking, stretch->work_ns)))
        lag_share = large_share(straggler->python_ns, stretch->work_ns);
    VECTOR_FOREACH (conduct, &booking->conducts)
        if (conduct != straggler && (!busiest || conduct->python_ns > busiest->python_ns))
            busiest = conduct;

    if (busiest && large_share(busiest->python_ns, stretch->work_ns) > 0)
        note_python(booking, stretch, busiest);
    if (straggler)
        book_lag(stretch, straggler, lag_share);
    for (struct step *step = stretch->first; step < stretch->end; step++) {
        step->python_ns = MIN(step->python_ns, step_work_ns(step));
        step_book(step, LOSS_HOST, step->python_ns);
    }
    return true;
}

bool stack_losses_book(const struct deployment *deployment, struct replica *replica)
{
    CLEANUP(booking_clear) struct booking booking = { deployment, replica };
    struct stretch stretch = { replica->steps.items };
    double left_ns = 0;

    if (deployment->stacks->sample_count == 0 || !stretch.first)
        return true;
    booking.profile = profile_new(deployment->stacks);
    if (!booking.profile)
        return false;
    VECTOR_FOREACH (step, &replica->steps)
        left_ns += is_open(step) ? (double)step_work_ns(step) : 0;

    struct stretch whole = { stretch.first, stretch.first + replica->steps.count,
                             .work_ns = left_ns };
    if (left_ns >= 2 * STRETCH_NS && !find_laggard(&booking, &whole))
        return false;

    /* The last stretch also takes what would be too short for another. */
    VECTOR_FOREACH (step, &replica->steps) {
        double work_ns = is_open(step) ? (double)step_work_ns(step) : 0;

        stretch.end = step + 1;
        stretch.work_ns += work_ns;
        stretch.even_ns += step->straggler ? 0 : work_ns;
        left_ns -= work_ns;
        if (stretch.work_ns < STRETCH_NS || left_ns < STRETCH_NS)
            continue;
        if (!book_stretch(&booking, &stretch))
            return false;
        stretch = (struct stretch){ stretch.end };
    }
    return !stretch.end || book_stretch(&booking, &stretch);
}
