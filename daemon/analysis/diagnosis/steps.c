#include "analysis/diagnosis/stages.h"

#define SLICE_NS (20 * NS_PER_MS)
#define SLICES_MAX 100000 /* in the whole deployment */

static bool add_slices(const struct deployment *deployment, struct replica *replica)
{
    int64_t duration_ns = deployment->workload->duration_ns;
    int64_t slice_ns =
        MAX(SLICE_NS, duration_ns / (SLICES_MAX / (int64_t)deployment->replicas.count));

    for (int64_t time_ns = 0; time_ns < duration_ns; time_ns += slice_ns)
        if (!vector_push(&replica->steps,
                         (struct step){ time_ns, time_ns, MIN(time_ns + slice_ns, duration_ns) }))
            return false;
    return true;
}

/* Batches are in the order of their schedulers. */
static size_t first_batch_of(const struct workload *workload, int64_t scheduler)
{
    return vector_count_before(&workload->batches, batch, batch->scheduler < scheduler);
}

/* A batch that has no end ran until the next began, or the window closed. */
static bool add_steps(const struct deployment *deployment, struct replica *replica)
{
    const struct workload *workload = deployment->workload;
    int64_t window_end_ns = deployment_end_ns(deployment, replica->node);
    size_t end = first_batch_of(workload, MIN(replica->scheduler, INT32_MAX) + 1);
    int64_t free_ns = -TIME_MAX;

    for (size_t i = first_batch_of(workload, replica->scheduler); i < end; i++) {
        const struct batch *batch = &workload->batches.items[i];
        bool has_next = i + 1 < end;
        int64_t begin_ns = MAX(batch->start_ns, free_ns);
        int64_t end_ns = time_or(batch->end_ns, has_next ? batch[1].start_ns : window_end_ns);
        struct step step = { begin_ns, begin_ns, MAX(end_ns, begin_ns), .batch = batch,
                             .is_overlapped = batch->start_ns < free_ns };

        if (!vector_push(&replica->steps, step))
            return false;
        free_ns = step.end_ns;
    }
    replica->has_steps = replica->steps.count > 0;

    /* The time after the last step, in which an engine that has stalled still has work. */
    int64_t close_ns = MAX(window_end_ns, free_ns);
    return !replica->has_steps ||
           vector_push(&replica->steps, (struct step){ close_ns, close_ns, close_ns });
}

/*
 * Its end may have been lost, or told to another node. If the last step neither served it nor left
 * anyone waiting, it was gone after its last sign of life.
 */
static int64_t leaving_ns(const struct replica *replica, const struct request_timeline *timeline)
{
    if (timeline->request->finished_ns != TIME_UNKNOWN || !replica->has_steps)
        return timeline->life.end_ns;

    const struct batch *last = replica->steps.items[replica->steps.count - 2].batch;
    const struct step *recent =
        &replica->steps.items[replica->steps.count - MIN(replica->steps.count, 4)];
    int64_t seen_ns = time_or(timeline->request->last_token_ns,
                              time_or(timeline->request->scheduled_ns, timeline->ready_ns));
    bool is_in_prefill = timeline->life.prefill_ns < timeline->life.end_ns &&
                         timeline->life.decode_ns == timeline->life.end_ns;
    bool is_there = seen_ns >= recent->begin_ns || last->waiting > 0 ||
                    (is_in_prefill && last->prefill_size > 0);

    return is_there ? timeline->life.end_ns : seen_ns;
}

static void count_over(int32_t *changes, uint32_t first, uint32_t end)
{
    if (first < end) {
        changes[first]++;
        changes[end]--;
    }
}

/* The first step that begins at `time_ns` or later. */
static uint32_t step_from(const struct replica *replica, int64_t time_ns)
{
    uint32_t index = replica_step_at(replica, time_ns - 1);

    return index + (index < replica->steps.count && replica->steps.items[index].begin_ns < time_ns);
}

struct occupancy {
    int32_t *running, *waiting, *carried; /* for each step, the change from the one before */
};

static void place_timeline(struct replica *replica, struct request_timeline *timeline,
                           const struct occupancy *occupancy)
{
    int64_t leaves_ns = leaving_ns(replica, timeline);
    uint32_t ready = step_from(replica, timeline->ready_ns);

    timeline->end = step_from(replica, leaves_ns);
    if (replica->has_steps && leaves_ns == replica->steps.items[replica->steps.count - 1].end_ns)
        timeline->end +=
            timeline->request->finished_ns == TIME_UNKNOWN && timeline->end < replica->steps.count;
    timeline->first = MIN(replica_step_at(replica, timeline->life.prefill_ns), timeline->end);
    timeline->decode =
        clamp(step_from(replica, timeline->life.decode_ns), timeline->first, timeline->end);
    timeline->backlog = MIN(replica_step_at(replica, timeline->ready_ns), timeline->first);
    count_over(occupancy->running, timeline->first, timeline->end);
    count_over(occupancy->carried, timeline->first + 1, timeline->end);
    count_over(occupancy->waiting, ready, timeline->first);
    replica->request_ms += ms((double)(leaves_ns - timeline->life.start_ns));

    /* An idle engine has work from the moment that a request is ready. */
    if (ready < timeline->end) {
        struct step *step = &replica->steps.items[ready];

        step->from_ns = MIN(step->from_ns, MAX(timeline->ready_ns, ready ? step[-1].end_ns : 0));
    }
}

/* A gap through which requests ran or waited is the host's, until a better cause is found. */
static void count_occupancy(struct replica *replica, const struct occupancy *occupancy)
{
    int32_t running = 0, waiting = 0, carried = 0;

    for (size_t i = 0; i < replica->steps.count; i++) {
        struct step *step = &replica->steps.items[i];

        step->running = running += occupancy->running[i];
        step->waiting = waiting += occupancy->waiting[i];
        carried += occupancy->carried[i];
        if (step->batch && step->batch->waiting == 0)
            step->waiting = 0; /* they were still on their way to the scheduler */
        if (i > 0 && (carried > 0 || step[-1].waiting > 0)) {
            step->from_ns = step[-1].end_ns;
            step->gap_lost_ns[LOSS_HOST] = step->batch ? step->begin_ns - step->from_ns : 0;
        }
        if (step->batch || step->running > 0 || replica->timelines.count == 0)
            replica->busy_ns += step_ns(step);
    }
}

/* Whether the load stood at a ceiling, as it does when each client waits for its reply. */
static bool is_closed_loop(const struct step *steps, size_t count)
{
    int64_t ceiling = 0;
    size_t near = 0;

    for (size_t i = 0; i < count; i++)
        ceiling = MAX(ceiling, (int64_t)steps[i].running + steps[i].waiting);
    for (size_t i = 0; i < count; i++)
        near += 10 * ((int64_t)steps[i].running + steps[i].waiting) >= 9 * ceiling;
    return near > count / 2;
}

/*
 * Moves each request's `backlog` back to the step since which the queue has never been empty. Not
 * in a closed loop: there, lost time holds the next arrivals back too, and so does not pile up.
 */
static void find_backlogs(struct replica *replica, int32_t *origins)
{
    const struct step *steps = replica->steps.items;

    for (size_t first = 0, end; first < replica->steps.count; first = end) {
        for (end = first + 1; end < replica->steps.count && steps[end - 1].waiting > 0;)
            end++;

        bool is_closed = is_closed_loop(steps + first, end - first);
        for (size_t i = first; i < end; i++)
            origins[i] = (int32_t)(is_closed ? i : first);
    }
    VECTOR_FOREACH (timeline, &replica->timelines)
        if ((*timeline)->backlog < replica->steps.count)
            (*timeline)->backlog = origins[(*timeline)->backlog];
}

bool steps_lay_out(const struct deployment *deployment, struct replica *replica)
{
    if (replica->scheduler > 0 && deployment->workload->batches.count > 0 &&
        !add_steps(deployment, replica))
        return false;
    if (!replica->has_steps && !add_slices(deployment, replica))
        return false;

    size_t size = replica->steps.count + 1;
    AUTO_FREE int32_t *changes = calloc(3 * size, sizeof(*changes));
    if (!changes)
        return false;

    struct occupancy occupancy = { changes, changes + size, changes + 2 * size };
    VECTOR_FOREACH (timeline, &replica->timelines)
        place_timeline(replica, *timeline, &occupancy);
    count_occupancy(replica, &occupancy);
    find_backlogs(replica, changes);
    return true;
}
