#include "diagnosis/stages.h"

#define SLICE_NS (20 * NS_PER_MS)
#define SLICES_MAX 100000 /* in the whole scene */

static bool add_slices(const struct scene *scene, struct replica *replica)
{
    int64_t duration_ns = scene->workload->duration_ns;
    int64_t slice_ns = MAX(SLICE_NS, duration_ns / (SLICES_MAX / (int64_t)scene->replicas.count));

    for (int64_t time_ns = 0; time_ns < duration_ns; time_ns += slice_ns)
        if (!vector_push(&replica->slots,
                         (struct slot){ time_ns, time_ns, MIN(time_ns + slice_ns, duration_ns) }))
            return false;
    return true;
}

/* Batches are in the order of their schedulers. */
static size_t first_batch_of(const struct workload *workload, int64_t scheduler)
{
    return vector_count_before(&workload->batches, batch, batch->scheduler < scheduler);
}

/* A batch that has no end ran until the next began, or the window closed. */
static bool add_steps(const struct scene *scene, struct replica *replica)
{
    const struct workload *workload = scene->workload;
    int64_t window_end_ns = scene_end_ns(scene, replica->node);
    size_t end = first_batch_of(workload, MIN(replica->scheduler, INT32_MAX) + 1);
    int64_t free_ns = -TIME_MAX;

    for (size_t i = first_batch_of(workload, replica->scheduler); i < end; i++) {
        const struct batch *batch = &workload->batches.items[i];
        bool has_next = i + 1 < end;
        int64_t begin_ns = MAX(batch->start_ns, free_ns);
        int64_t end_ns = time_or(batch->end_ns, has_next ? batch[1].start_ns : window_end_ns);
        struct slot slot = { begin_ns, begin_ns, MAX(end_ns, begin_ns), .batch = batch,
                             .is_overlapped = batch->start_ns < free_ns };

        if (!vector_push(&replica->slots, slot))
            return false;
        free_ns = slot.end_ns;
    }
    replica->has_steps = replica->slots.count > 0;

    /* The time after the last step, in which an engine that has stalled still has work. */
    int64_t close_ns = MAX(window_end_ns, free_ns);
    return !replica->has_steps ||
           vector_push(&replica->slots, (struct slot){ close_ns, close_ns, close_ns });
}

/*
 * Its end may have been lost, or told to another node. If the last step neither served it nor left
 * anyone waiting, it was gone after its last sign of life.
 */
static int64_t leaving_ns(const struct replica *replica, const struct stay *stay)
{
    if (stay->request->finished_ns != TIME_UNKNOWN || !replica->has_steps)
        return stay->life.end_ns;

    const struct batch *last = replica->slots.items[replica->slots.count - 2].batch;
    const struct slot *recent =
        &replica->slots.items[replica->slots.count - MIN(replica->slots.count, 4)];
    int64_t seen_ns =
        time_or(stay->request->last_token_ns, time_or(stay->request->scheduled_ns, stay->ready_ns));
    bool is_in_prefill =
        stay->life.prefill_ns < stay->life.end_ns && stay->life.decode_ns == stay->life.end_ns;
    bool is_there = seen_ns >= recent->begin_ns || last->waiting > 0 ||
                    (is_in_prefill && last->prefill_size > 0);

    return is_there ? stay->life.end_ns : seen_ns;
}

static void count_over(int32_t *changes, uint32_t first, uint32_t end)
{
    if (first < end) {
        changes[first]++;
        changes[end]--;
    }
}

/* The first slot that begins at `time_ns` or later. */
static uint32_t slot_from(const struct replica *replica, int64_t time_ns)
{
    uint32_t index = replica_slot_at(replica, time_ns - 1);

    return index + (index < replica->slots.count && replica->slots.items[index].begin_ns < time_ns);
}

struct census {
    int32_t *running, *waiting, *carried; /* for each slot, the change from the one before */
};

static void place_stay(struct replica *replica, struct stay *stay, const struct census *census)
{
    int64_t leaves_ns = leaving_ns(replica, stay);
    uint32_t ready = slot_from(replica, stay->ready_ns);

    stay->end = slot_from(replica, leaves_ns);
    if (replica->has_steps && leaves_ns == replica->slots.items[replica->slots.count - 1].end_ns)
        stay->end += stay->request->finished_ns == TIME_UNKNOWN && stay->end < replica->slots.count;
    stay->first = MIN(replica_slot_at(replica, stay->life.prefill_ns), stay->end);
    stay->decode = clamp(slot_from(replica, stay->life.decode_ns), stay->first, stay->end);
    stay->backlog = MIN(replica_slot_at(replica, stay->ready_ns), stay->first);
    count_over(census->running, stay->first, stay->end);
    count_over(census->carried, stay->first + 1, stay->end);
    count_over(census->waiting, ready, stay->first);
    replica->request_ms += ms((double)(leaves_ns - stay->life.start_ns));

    /* An idle engine has work from the moment that a request is ready. */
    if (ready < stay->end) {
        struct slot *slot = &replica->slots.items[ready];

        slot->from_ns = MIN(slot->from_ns, MAX(stay->ready_ns, ready ? slot[-1].end_ns : 0));
    }
}

/* A gap through which requests ran or waited is the host's, until a better cause is found. */
static void take_census(struct replica *replica, const struct census *census)
{
    int32_t running = 0, waiting = 0, carried = 0;

    for (size_t i = 0; i < replica->slots.count; i++) {
        struct slot *slot = &replica->slots.items[i];

        slot->running = running += census->running[i];
        slot->waiting = waiting += census->waiting[i];
        carried += census->carried[i];
        if (slot->batch && slot->batch->waiting == 0)
            slot->waiting = 0; /* they were still on their way to the scheduler */
        if (i > 0 && (carried > 0 || slot[-1].waiting > 0)) {
            slot->from_ns = slot[-1].end_ns;
            slot->gap_lost_ns[LOSS_HOST] = slot->batch ? slot->begin_ns - slot->from_ns : 0;
        }
        if (slot->batch || slot->running > 0 || replica->stays.count == 0)
            replica->busy_ns += slot_ns(slot);
    }
}

/* Whether the load stood at a ceiling, as it does when each client waits for its reply. */
static bool is_closed_loop(const struct slot *slots, size_t count)
{
    int64_t ceiling = 0;
    size_t near = 0;

    for (size_t i = 0; i < count; i++)
        ceiling = MAX(ceiling, (int64_t)slots[i].running + slots[i].waiting);
    for (size_t i = 0; i < count; i++)
        near += 10 * ((int64_t)slots[i].running + slots[i].waiting) >= 9 * ceiling;
    return near > count / 2;
}

/*
 * Moves each request's `backlog` back to the slot since which the queue has never been empty. Not
 * in a closed loop: there, lost time holds the next arrivals back too, and so does not pile up.
 */
static void find_backlogs(struct replica *replica, int32_t *origins)
{
    const struct slot *slots = replica->slots.items;

    for (size_t first = 0, end; first < replica->slots.count; first = end) {
        for (end = first + 1; end < replica->slots.count && slots[end - 1].waiting > 0;)
            end++;

        bool is_closed = is_closed_loop(slots + first, end - first);
        for (size_t i = first; i < end; i++)
            origins[i] = (int32_t)(is_closed ? i : first);
    }
    VECTOR_FOREACH (stay, &replica->stays)
        if ((*stay)->backlog < replica->slots.count)
            (*stay)->backlog = origins[(*stay)->backlog];
}

bool slots_lay_out(const struct scene *scene, struct replica *replica)
{
    if (replica->scheduler > 0 && scene->workload->batches.count > 0 && !add_steps(scene, replica))
        return false;
    if (!replica->has_steps && !add_slices(scene, replica))
        return false;

    size_t size = replica->slots.count + 1;
    AUTO_FREE int32_t *changes = calloc(3 * size, sizeof(*changes));
    if (!changes)
        return false;

    struct census census = { changes, changes + size, changes + 2 * size };
    VECTOR_FOREACH (stay, &replica->stays)
        place_stay(replica, *stay, &census);
    take_census(replica, &census);
    find_backlogs(replica, changes);
    return true;
}
