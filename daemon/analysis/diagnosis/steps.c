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

static bool read_batches(const struct workload *workload, struct replica *replica)
{
    struct spool_cursor batches = spool_open(&workload->batches);

    if (!vector_reserve(&replica->batches, replica->batch_count))
        return false;
    for (size_t i = 0; i < replica->batch_count; i++)
        replica->batches.items[replica->batches.count++] =
            *(const struct batch *)spool_at(&batches, replica->first_batch + i);
    return true;
}

/* A batch that has no end ran until the next began, or the window closed. */
static bool add_steps(const struct deployment *deployment, struct replica *replica)
{
    int64_t window_end_ns = deployment_end_ns(deployment, replica->node);
    int64_t free_ns = -TIME_MAX;

    if (!read_batches(deployment->workload, replica) ||
        !vector_reserve(&replica->steps, replica->batch_count + 1))
        return false;
    for (size_t i = 0; i < replica->batch_count; i++) {
        const struct batch *batch = &replica->batches.items[i];
        bool has_next = i + 1 < replica->batch_count;
        int64_t begin_ns = MAX(batch->start_ns, free_ns);
        int64_t end_ns = time_or(batch->done_ns, has_next ? batch[1].start_ns : window_end_ns);
        struct step step = { begin_ns, begin_ns, MAX(end_ns, begin_ns), .batch = batch,
                             .is_overlapped = batch->start_ns < free_ns };

        if (!vector_push(&replica->steps, step))
            return false;
        free_ns = step.end_ns;
    }

    /* The time after the last step, in which an engine that has stalled still has work. */
    int64_t close_ns = MAX(window_end_ns, free_ns);
    return vector_push(&replica->steps, (struct step){ close_ns, close_ns, close_ns });
}

/*
 * Its end may have been lost, or told to another node. If the last step neither served it nor left
 * anyone waiting, it was gone after its last sign of life.
 */
static int64_t leaving_ns(const struct replica *replica, const struct request_timeline *timeline)
{
    if (timeline->last_seen_ns == TIME_UNKNOWN || !replica->has_steps)
        return timeline->life.end_ns;

    const struct batch *last = &replica->batches.items[replica->batch_count - 1];
    const struct step *recent =
        &replica->steps.items[replica->steps.count - MIN(replica->steps.count, 4)];
    bool is_in_prefill = timeline->life.prefill_ns < timeline->life.end_ns &&
                         timeline->life.decode_ns == timeline->life.end_ns;
    bool is_there = timeline->last_seen_ns >= recent->begin_ns || last->waiting > 0 ||
                    (is_in_prefill && last->prefill_size > 0);

    return is_there ? timeline->life.end_ns : timeline->last_seen_ns;
}

static void count_over(int32_t *changes, uint32_t first, uint32_t end)
{
    if (first < end) {
        changes[first]++;
        changes[end]--;
    }
}

/* The first step that begins at `time_ns` or later. */
static uint32_t step_from(const struct replica *replica, int64_t time_ns, uint32_t *near)
{
    uint32_t index = replica_step_near(replica, time_ns - 1, near);

    return index + (index < replica->steps.count && replica->steps.items[index].begin_ns < time_ns);
}

struct occupancy {
    int32_t *running, *waiting, *carried; /* for each step, the change from the one before */
};

static bool place_timeline(struct replica *replica, const struct request_timeline *timeline,
                           const struct occupancy *occupancy, uint32_t *last_start)
{
    const struct life *life = &timeline->life;
    int64_t leaves_ns = leaving_ns(replica, timeline);
    uint32_t near = replica_step_near(replica, life->start_ns - 1, last_start);
    uint32_t ready = step_from(replica, timeline->ready_ns, &near);
    struct request_steps at = { .wait_ns = life->prefill_ns - timeline->ready_ns,
                                .prefill_ns = life->decode_ns - life->prefill_ns,
                                .decode_ns = life->end_ns - life->decode_ns };

    at.ready = replica_step_near(replica, timeline->ready_ns, &near);
    at.first = replica_step_near(replica, life->prefill_ns, &near);
    at.decode = step_from(replica, life->decode_ns, &near);
    at.end = step_from(replica, leaves_ns, &near);
    if (replica->has_steps && leaves_ns == replica->steps.items[replica->steps.count - 1].end_ns)
        at.end += timeline->last_seen_ns != TIME_UNKNOWN && at.end < replica->steps.count;
    at.first = MIN(at.first, at.end);
    at.decode = clamp(at.decode, at.first, at.end);
    at.ready = MIN(at.ready, at.first);
    count_over(occupancy->running, at.first, at.end);
    count_over(occupancy->carried, at.first + 1, at.end);
    count_over(occupancy->waiting, ready, at.first);
    replica->request_ms += ms((double)(leaves_ns - life->start_ns));

    /* An idle engine has work from the moment that a request is ready. */
    if (ready < at.end) {
        struct step *step = &replica->steps.items[ready];

        step->from_ns = MIN(step->from_ns, MAX(timeline->ready_ns, ready ? step[-1].end_ns : 0));
    }
    return spool_push(&replica->request_steps, at);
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
        if (replica_is_busy(replica, step))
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

/* A closed loop has none: there, lost time holds the next arrivals back too, and does not pile up.
 */
static void find_backlogs(struct replica *replica)
{
    struct step *steps = replica->steps.items;

    for (size_t first = 0, end; first < replica->steps.count; first = end) {
        for (end = first + 1; end < replica->steps.count && steps[end - 1].waiting > 0;)
            end++;

        bool is_closed = is_closed_loop(steps + first, end - first);
        for (size_t i = first; i < end; i++)
            steps[i].backlog = is_closed ? i : first;
    }
}

bool steps_lay_out(const struct deployment *deployment, struct replica *replica)
{
    replica->busy_ns = 0;
    replica->request_ms = 0;
    if (!(replica->has_steps ? add_steps : add_slices)(deployment, replica))
        return false;

    replica->step_count = replica->steps.count;

    size_t size = replica->steps.count + 1;
    AUTO_FREE int32_t *changes = calloc(3 * size, sizeof(*changes));
    if (!changes)
        return false;

    struct occupancy occupancy = { changes, changes + size, changes + 2 * size };
    uint32_t last_start = 0;
    SPOOL_FOREACH (timeline, &replica->timelines)
        if (!place_timeline(replica, timeline, &occupancy, &last_start))
            return false;
    count_occupancy(replica, &occupancy);
    find_backlogs(replica);
    return true;
}
