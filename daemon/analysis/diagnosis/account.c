/*
 * All of a request's time starts out as pickup, queued, prefill or decode. Whatever has a better
 * name is then moved from there, in whole nanoseconds, so the sum cannot change.
 */
#include "analysis/diagnosis/account.h"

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

#define NOBODY ((struct blame){ .request = UINT32_MAX })

struct attribution {
    struct account *account;
    const struct request_timeline *timeline;
    const struct replica *replica; /* may be NULL */
    struct spool_cursor chunks;
    enum cause stage;
    bool is_out_of_memory;
};

static int64_t part_of(int64_t whole, double share)
{
    return share >= 1 ? whole : share > 0 ? (int64_t)((double)whole * share) : 0;
}

static void move(struct attribution *attribution, enum cause cause, int64_t time_ns,
                 struct blame culprit)
{
    struct account *account = attribution->account;

    time_ns = MIN(time_ns, account->time_ns[attribution->stage]);
    account->time_ns[attribution->stage] -= time_ns;
    account->time_ns[cause] += time_ns;
    culprit.time_ns = time_ns;
    if ((culprit.rank || culprit.request != NOBODY.request) && time_ns > 0)
        attribution->is_out_of_memory |= !vector_push(&account->blames[cause], culprit);
}

static void move_losses(struct attribution *attribution, const struct step *step,
                        const int64_t *lost_ns, double share)
{
    for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
        move(attribution, CAUSE_LOSS + loss, part_of(lost_ns[loss], share),
             loss == LOSS_RANK ? (struct blame){ step->straggler, NOBODY.request } : NOBODY);
}

/* The step's prompts share its prefill time by their tokens. */
static void move_work(struct attribution *attribution, const struct step *step, double share)
{
    bool is_waiting = attribution->stage == CAUSE_PICKUP || attribution->stage == CAUSE_QUEUED;
    enum cause cause = is_waiting ? attribution->stage : CAUSE_PREFILL_STALL;
    uint32_t index = step - attribution->replica->steps.items;
    struct spool_cursor *chunks = &attribution->chunks;
    bool is_member = false;

    for (const struct chunk *chunk; (chunk = spool_peek(chunks)) && chunk->step == index;
         chunks->index++)
        if (chunk->request == attribution->timeline->request)
            is_member = true;
        else
            move(attribution, cause,
                 part_of(step->prefill_ns,
                         share * ratio(chunk->tokens, step->batch->prefill_tokens)),
                 (struct blame){ NULL, chunk->request, chunk->input_tokens });

    /* Admitted, and yet passed over. */
    if (attribution->stage == CAUSE_PREFILL && !is_member && attribution->replica->chunks.count > 0)
        move(attribution, CAUSE_QUEUED, part_of(step_work_ns(step) - step->prefill_ns, share),
             NOBODY);
}

static void settle_step(struct attribution *attribution, const struct step *step,
                        struct time_range seen)
{
    double gap =
        ratio((double)overlap_ns(seen.start_ns, seen.end_ns, step->from_ns, step->begin_ns),
              (double)(step->begin_ns - step->from_ns));
    double work =
        ratio((double)overlap_ns(seen.start_ns, seen.end_ns, step->begin_ns, step->end_ns),
              (double)(step->end_ns - step->begin_ns));

    move_losses(attribution, step, step->gap_lost_ns, gap);
    move_losses(attribution, step, step->step_lost_ns, work);
    if (step->batch)
        move_work(attribution, step, work);
}

static void settle_time_range(struct attribution *attribution, int64_t start_ns, int64_t end_ns)
{
    const struct replica *replica = attribution->replica;
    uint32_t index = replica_step_at(replica, start_ns);

    attribution->chunks.index = spool_count_before(&replica->chunks, chunk, chunk->step < index);
    for (; index < replica->steps.count && replica->steps.items[index].from_ns < end_ns; index++)
        settle_step(attribution, &replica->steps.items[index],
                    (struct time_range){ start_ns, end_ns });
}

static void settle_stage(struct attribution *attribution, enum cause stage, int64_t start_ns,
                         int64_t end_ns)
{
    attribution->stage = stage;
    attribution->account->time_ns[stage] += end_ns - start_ns;
    if (!attribution->replica)
        return;

    SPOOL_FOREACH (preemption, &attribution->replica->preemptions) {
        if (preemption->request != attribution->timeline->request)
            continue;

        int64_t out_ns = clamp(preemption->start_ns, start_ns, end_ns);
        settle_time_range(attribution, start_ns, out_ns);
        start_ns = clamp(preemption->end_ns, out_ns, end_ns);
        move(attribution, CAUSE_PREEMPTED, start_ns - out_ns, NOBODY);
    }
    settle_time_range(attribution, start_ns, end_ns);
}

static int compare_culprits(const void *a, const void *b)
{
    const struct blame *left = a, *right = b;

    return ORDER(left->rank, right->rank) ?: ORDER(left->request, right->request);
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
        if (count > 0 && compare_culprits(&all->items[count - 1], blame) == 0)
            all->items[count - 1].time_ns += blame->time_ns;
        else
            all->items[count++] = *blame;
    all->count = count;
    vector_sort(all, compare_times);
}

/* The part of a timeline that lies between those times. What precedes the timeline is `before`'s.
 */
static void settle_timeline(struct attribution *attribution, int64_t from_ns, int64_t to_ns,
                            enum cause before)
{
    const struct request_timeline *timeline = attribution->timeline;
    int64_t *time_ns = attribution->account->time_ns;
    int64_t start_ns = clamp(timeline->life.start_ns, from_ns, to_ns);
    int64_t handed_ns = clamp(timeline->handed_ns, from_ns, to_ns);
    int64_t queue_ns = clamp(timeline->life.queue_ns, handed_ns, to_ns);
    int64_t ready_ns = clamp(timeline->ready_ns, queue_ns, to_ns);
    int64_t prefill_ns = clamp(timeline->life.prefill_ns, from_ns, to_ns);
    int64_t decode_ns = clamp(timeline->life.decode_ns, from_ns, to_ns);

    time_ns[before] += start_ns - from_ns;
    time_ns[CAUSE_FRONTEND] += handed_ns - start_ns;
    settle_stage(attribution, CAUSE_PICKUP, handed_ns, queue_ns);
    time_ns[CAUSE_KV_TRANSFER] += ready_ns - queue_ns;
    settle_stage(attribution, CAUSE_QUEUED, ready_ns, prefill_ns);
    settle_stage(attribution, CAUSE_PREFILL, prefill_ns, decode_ns);
    settle_stage(attribution, CAUSE_DECODE, decode_ns, to_ns);
}

struct time_range account_life(const struct request_legs *request)
{
    const struct life *last = &request->last.life;
    const struct life *first = request->has_prefill ? &request->prefill.life : last;

    return (struct time_range){ MIN(first->start_ns, last->start_ns), last->end_ns };
}

/* A decode leg may wait from the very start. Until the prompt is computed, it waits for that. */
bool account_add_leg(struct account *account, const struct request_legs *request,
                     const struct request_timeline *leg, const struct replica *replica)
{
    struct time_range life = account_life(request);
    struct attribution attribution = { account, leg, replica };
    int64_t handover_ns = request->has_prefill
                              ? MIN(request->prefill.life.decode_ns, request->last.life.prefill_ns)
                              : life.start_ns;

    if (replica)
        attribution.chunks = spool_open(&replica->chunks);
    if (leg == &request->prefill) {
        settle_timeline(&attribution, life.start_ns, handover_ns, CAUSE_FRONTEND);
        account->queued_for_prefill_ns = account->time_ns[CAUSE_QUEUED];
    } else {
        settle_timeline(&attribution, handover_ns, life.end_ns, CAUSE_HANDOVER);
    }
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        rank_culprits(&account->blames[cause]);
    return !attribution.is_out_of_memory;
}

void account_clear(struct account *account)
{
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        vector_clear(&account->blames[cause]);
}
