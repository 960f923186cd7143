/*
 * All of a request's time starts out as pickup, queued, prefill or decode. Whatever has a better
 * name is then moved from there, in whole nanoseconds, so the sum cannot change.
 */
#include "diagnosis/account.h"

const char *const cause_names[CAUSE_COUNT] = {
    [CAUSE_FRONTEND] = "frontend",
    [CAUSE_HANDOVER] = "handover",
    [CAUSE_PICKUP] = "pickup",
    [CAUSE_KV_TRANSFER] = "kv_transfer",
    [CAUSE_QUEUED] = "queued",
    [CAUSE_PREFILL] = "prefill",
    [CAUSE_DECODE] = "decode",
    [CAUSE_PREFILL_STALL] = "prefill_stall",
    [CAUSE_PREEMPTED] = "preempted",
    [CAUSE_LOSS + LOSS_GC] = "gc_pause",
    [CAUSE_LOSS + LOSS_COMPILE] = "graph_compile",
    [CAUSE_LOSS + LOSS_STALL] = "engine_stall",
    [CAUSE_LOSS + LOSS_RANK] = "slow_rank",
    [CAUSE_LOSS + LOSS_HOST] = "host_gap",
};

struct clerk {
    struct account *account;
    const struct stay *stay;
    const struct chunk *chunks, *chunks_end; /* of the slot at hand */
    enum cause stage;
    bool is_out_of_memory;
};

static int64_t part_of(int64_t whole, double share)
{
    return share >= 1 ? whole : share > 0 ? (int64_t)((double)whole * share) : 0;
}

static void move(struct clerk *clerk, enum cause cause, int64_t time_ns, const void *culprit)
{
    struct account *account = clerk->account;

    time_ns = MIN(time_ns, account->time_ns[clerk->stage]);
    account->time_ns[clerk->stage] -= time_ns;
    account->time_ns[cause] += time_ns;
    if (culprit && time_ns > 0)
        clerk->is_out_of_memory |=
            !vector_push(&account->blames[cause], (struct blame){ culprit, time_ns });
}

static void move_losses(struct clerk *clerk, const struct slot *slot, const int64_t *lost_ns,
                        double share)
{
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        move(clerk, CAUSE_LOSS + loss, part_of(lost_ns[loss], share),
             loss == LOSS_RANK ? slot->laggard : NULL);
}

/* The step's prompts share its prefill time by their tokens. */
static void move_work(struct clerk *clerk, const struct slot *slot, double share)
{
    bool is_waiting = clerk->stage == CAUSE_PICKUP || clerk->stage == CAUSE_QUEUED;
    enum cause cause = is_waiting ? clerk->stage : CAUSE_PREFILL_STALL;
    bool is_member = false;

    for (const struct chunk *chunk = clerk->chunks; chunk < clerk->chunks_end; chunk++)
        if (chunk->stay == clerk->stay)
            is_member = true;
        else
            move(clerk, cause,
                 part_of(slot->prefill_ns,
                         share * ratio(chunk->tokens, slot->batch->prefill_tokens)),
                 chunk->stay);

    /* Admitted, and yet passed over. */
    if (clerk->stage == CAUSE_PREFILL && !is_member && clerk->stay->replica->chunks.count > 0)
        move(clerk, CAUSE_QUEUED, part_of(slot_work_ns(slot) - slot->prefill_ns, share), NULL);
}

static void settle_slot(struct clerk *clerk, const struct slot *slot, struct stretch seen)
{
    double gap =
        ratio((double)overlap_ns(seen.start_ns, seen.end_ns, slot->from_ns, slot->begin_ns),
              (double)(slot->begin_ns - slot->from_ns));
    double step =
        ratio((double)overlap_ns(seen.start_ns, seen.end_ns, slot->begin_ns, slot->end_ns),
              (double)(slot->end_ns - slot->begin_ns));

    move_losses(clerk, slot, slot->gap_lost_ns, gap);
    move_losses(clerk, slot, slot->step_lost_ns, step);
    if (slot->batch)
        move_work(clerk, slot, step);
}

static const struct chunk *first_chunk_from(const struct replica *replica, uint32_t slot)
{
    return replica->chunks.items + vector_count_before(&replica->chunks, chunk, chunk->slot < slot);
}

static void settle_stretch(struct clerk *clerk, int64_t start_ns, int64_t end_ns)
{
    const struct replica *replica = clerk->stay->replica;
    uint32_t index = replica_slot_at(replica, start_ns);

    clerk->chunks_end = first_chunk_from(replica, index);
    for (; index < replica->slots.count && replica->slots.items[index].from_ns < end_ns; index++) {
        clerk->chunks = clerk->chunks_end;
        clerk->chunks_end = first_chunk_from(replica, index + 1);
        settle_slot(clerk, &replica->slots.items[index], (struct stretch){ start_ns, end_ns });
    }
}

static void settle_stage(struct clerk *clerk, enum cause stage, int64_t start_ns, int64_t end_ns)
{
    clerk->stage = stage;
    clerk->account->time_ns[stage] += end_ns - start_ns;
    if (!clerk->stay->replica)
        return;

    VECTOR_FOREACH (eviction, &clerk->stay->replica->evictions) {
        if (eviction->stay != clerk->stay)
            continue;

        int64_t out_ns = clamp(eviction->start_ns, start_ns, end_ns);
        settle_stretch(clerk, start_ns, out_ns);
        start_ns = clamp(eviction->end_ns, out_ns, end_ns);
        move(clerk, CAUSE_PREEMPTED, start_ns - out_ns, NULL);
    }
    settle_stretch(clerk, start_ns, end_ns);
}

static int compare_culprits(const void *a, const void *b)
{
    return ORDER(((const struct blame *)a)->culprit, ((const struct blame *)b)->culprit);
}

static int compare_times(const void *a, const void *b)
{
    return ORDER(((const struct blame *)b)->time_ns, ((const struct blame *)a)->time_ns)
               ?: compare_culprits(a, b);
}

static void rank_culprits(blames *all)
{
    size_t count = 0;

    vector_sort(all, compare_culprits);
    VECTOR_FOREACH (blame, all)
        if (count > 0 && all->items[count - 1].culprit == blame->culprit)
            all->items[count - 1].time_ns += blame->time_ns;
        else
            all->items[count++] = *blame;
    all->count = count;
    vector_sort(all, compare_times);
}

/* The part of a stay that lies between those times. What precedes the stay is `before`'s. */
static void settle_stay(struct clerk *clerk, const struct stay *stay, int64_t from_ns,
                        int64_t to_ns, enum cause before)
{
    int64_t *time_ns = clerk->account->time_ns;
    int64_t start_ns = clamp(stay->life.start_ns, from_ns, to_ns);
    int64_t handed_ns = clamp(stay->handed_ns, from_ns, to_ns);
    int64_t queue_ns = clamp(stay->life.queue_ns, handed_ns, to_ns);
    int64_t ready_ns = clamp(stay->ready_ns, queue_ns, to_ns);
    int64_t prefill_ns = clamp(stay->life.prefill_ns, from_ns, to_ns);
    int64_t decode_ns = clamp(stay->life.decode_ns, from_ns, to_ns);

    clerk->stay = stay;
    time_ns[before] += start_ns - from_ns;
    time_ns[CAUSE_FRONTEND] += handed_ns - start_ns;
    settle_stage(clerk, CAUSE_PICKUP, handed_ns, queue_ns);
    time_ns[CAUSE_KV_TRANSFER] += ready_ns - queue_ns;
    settle_stage(clerk, CAUSE_QUEUED, ready_ns, prefill_ns);
    settle_stage(clerk, CAUSE_PREFILL, prefill_ns, decode_ns);
    settle_stage(clerk, CAUSE_DECODE, decode_ns, to_ns);
}

struct stretch account_life(const struct stay *stay)
{
    const struct stay *first = stay->prefill ?: stay;

    return (struct stretch){ MIN(first->life.start_ns, stay->life.start_ns), stay->life.end_ns };
}

/* A decode leg may wait from the very start. Until the prompt is computed, it waits for that. */
bool account_settle(struct account *ret, const struct stay *stay)
{
    struct stretch life = account_life(stay);
    struct clerk clerk = { ret };
    int64_t handover_ns = life.start_ns;

    *ret = (struct account){ .queued_for_prefill_ns = TIME_UNKNOWN };
    if (stay->prefill) {
        handover_ns = MIN(stay->prefill->life.decode_ns, stay->life.prefill_ns);
        settle_stay(&clerk, stay->prefill, life.start_ns, handover_ns, CAUSE_FRONTEND);
        ret->queued_for_prefill_ns = ret->time_ns[CAUSE_QUEUED];
    }
    settle_stay(&clerk, stay, handover_ns, life.end_ns, CAUSE_HANDOVER);
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        rank_culprits(&ret->blames[cause]);
    return !clerk.is_out_of_memory;
}

void account_clear(struct account *account)
{
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        vector_clear(&account->blames[cause]);
}
