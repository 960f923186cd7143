/*
 * All of a request's time starts out as its stage's: pickup, queued, prefill or decode. Whatever
 * has a better name is then moved from there, in whole nanoseconds, so the sum cannot change.
 */
#include "analysis/diagnosis/account.h"

#define NOBODY UINT32_MAX

/* Goes through one timeline. */
struct walk {
    struct accountant *accountant;
    const struct replica *replica;
    const struct request_timeline *timeline;
    struct account_blames *culprits;
    int64_t *time_ns;         /* the side of the account that is being filled */
    int64_t now_ns;           /* all before it is settled */
    struct sums_reading last; /* at `now_ns` or earlier */
    double others_share;      /* of the prompt tokens in the steps of its prefill */
    size_t preemption;        /* the next, as an index */
};

static void blame(struct walk *walk, enum cause cause, struct blame culprit)
{
    if (culprit.time_ns > 0)
        walk->culprits->is_out_of_memory |= !vector_push(&walk->culprits->of[cause], culprit);
}

static int64_t sum_between(const struct walk *walk, const struct sums_reading *from,
                           const struct sums_reading *to, size_t sum)
{
    return walk->accountant->sums.before[sum] ? to->sums[sum] - from->sums[sum] : 0;
}

/* A step's prompts share their time by their tokens. */
static void find_culprits(struct walk *walk, enum cause cause, int64_t end_ns)
{
    const struct replica *replica = walk->replica;
    struct sums_reading from = walk->last, to;
    struct spool_cursor chunks = spool_open(&replica->chunks);

    chunks.index = spool_count_before(&replica->chunks, chunk, chunk->step < from.step);
    for (uint32_t i = from.step; i < replica->steps.count && from.time_ns < end_ns;
         i++, from = to) {
        const struct step *step = &replica->steps.items[i];

        step_sums_read(&walk->accountant->sums, MIN(step->end_ns, end_ns), i, &to);
        if (step->straggler)
            blame(
                walk, CAUSE_LOSS + LOSS_RANK,
                (struct blame){ step->straggler, NOBODY,
                                .time_ns = sum_between(walk, &from, &to, CAUSE_LOSS + LOSS_RANK) });

        int64_t prompts_ns = sum_between(walk, &from, &to, CAUSE_PREFILL_STALL);
        for (const struct chunk *chunk; (chunk = spool_peek(&chunks)) && chunk->step == i;
             chunks.index++)
            if (chunk->request != walk->timeline->request)
                blame(walk, cause,
                      (struct blame){
                          NULL, chunk->request, chunk->input_tokens,
                          part_of(prompts_ns, ratio(chunk->tokens, step->batch->prefill_tokens)) });
    }
}

static void catch_up(struct walk *walk)
{
    if (walk->last.time_ns != walk->now_ns)
        step_sums_read(&walk->accountant->sums, walk->now_ns, walk->last.step, &walk->last);
}

static void settle_steps(struct walk *walk, enum request_role role, int64_t end_ns)
{
    struct step_sums *sums = &walk->accountant->sums;
    int64_t left_ns = end_ns - walk->now_ns;
    struct sums_reading next;

    if (left_ns <= 0)
        return;
    catch_up(walk);
    if (walk->culprits)
        find_culprits(walk, role <= ROLE_QUEUED ? role_causes[role] : CAUSE_PREFILL_STALL, end_ns);
    step_sums_read(sums, end_ns, walk->last.step, &next);
    for (size_t i = sums->used_count; i-- > 0;) {
        size_t sum = sums->used[i];
        enum cause cause = cause_of_sum(sum, role);
        int64_t time_ns = next.sums[sum] - walk->last.sums[sum];

        walk->last.sums[sum] = next.sums[sum];
        if (cause == CAUSE_COUNT || time_ns <= 0)
            continue;
        if (cause == CAUSE_PREFILL_STALL && role != ROLE_DECODING)
            time_ns = part_of(time_ns, walk->others_share);
        time_ns = MIN(time_ns, left_ns);
        walk->time_ns[cause] += time_ns;
        left_ns -= time_ns;
    }
    walk->time_ns[role_causes[role]] += left_ns;
    walk->last.step = next.step;
    walk->last.time_ns = walk->now_ns = end_ns;
}

/* For time that has its cause whatever the steps did. */
static void settle_as(struct walk *walk, enum cause cause, int64_t end_ns)
{
    if (end_ns <= walk->now_ns)
        return;
    walk->time_ns[cause] += end_ns - walk->now_ns;
    walk->now_ns = end_ns;
}

static void settle_running(struct walk *walk, enum request_role role, int64_t end_ns)
{
    const struct preemption *preemption;

    for (; walk->timeline->is_preempted &&
           (preemption = spool_at(&walk->accountant->preemptions, walk->preemption)) &&
           preemption->request == walk->timeline->request && preemption->start_ns < end_ns;
         walk->preemption++) {
        settle_steps(walk, role, preemption->start_ns);
        settle_as(walk, CAUSE_PREEMPTED, MIN(preemption->end_ns, end_ns));
        if (preemption->end_ns > end_ns)
            break;
    }
    settle_steps(walk, role, end_ns);
}

/* The step that is running now, or NULL. */
static const struct step *step_in_flight(struct walk *walk)
{
    catch_up(walk);
    if (walk->last.step == walk->replica->steps.count)
        return NULL;

    const struct step *step = &walk->replica->steps.items[walk->last.step];
    return step->batch && step->begin_ns < walk->now_ns ? step : NULL;
}

static void settle_queue(struct walk *walk, int64_t end_ns)
{
    const struct step *step = end_ns > walk->now_ns ? step_in_flight(walk) : NULL;

    /* The scheduler has its first say when it makes the next batch. */
    if (step && step[1].batch)
        settle_steps(walk, ROLE_UNSEEN, MIN(MIN(step->end_ns, step[1].batch->start_ns), end_ns));
    settle_steps(walk, ROLE_QUEUED, end_ns);
}

/* A step may be done, and its result still held. */
static bool is_in_flight(const struct step *step, int64_t time_ns)
{
    return step->batch && step->batch->end_ns > time_ns;
}

static void settle_prefill(struct walk *walk, int64_t end_ns)
{
    const struct replica *replica = walk->replica;
    struct sums_reading end;

    if (end_ns <= walk->now_ns)
        return;
    /* Where steps overlap, its batch is made while earlier ones still run. */
    for (const struct step *step = step_in_flight(walk);
         step && step[1].batch && step[1].batch->start_ns <= walk->timeline->life.prefill_ns;
         step++)
        settle_running(walk, ROLE_UNSEEN, MIN(step->end_ns, end_ns));
    catch_up(walk);
    step_sums_read(&walk->accountant->sums, end_ns, walk->last.step, &end);

    double tokens = (double)sum_between(walk, &walk->last, &end, SUM_PROMPT_TOKENS);
    walk->others_share = 1 - ratio(count_or_nan(walk->timeline->prompt_tokens), tokens);

    /* The last step to have ended is the one that made the first token. */
    uint32_t next = end.step;
    if (next > walk->last.step && is_in_flight(&replica->steps.items[next - 1], end_ns))
        next--;
    if (next > walk->last.step + 1)
        settle_running(walk, ROLE_CHUNKED, replica->steps.items[next - 1].from_ns);
    settle_running(walk, ROLE_PREFILLING, end_ns);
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

void account_add_leg(struct account *account, struct accountant *accountant,
                     const struct request_timeline *leg, struct account_blames *culprits)
{
    const struct life *life = &leg->life;
    int64_t end_ns = leg->share.end_ns;
    struct walk walk = { accountant,
                         accountant->sums.replica,
                         leg,
                         culprits,
                         account->ttft_ns,
                         leg->share.start_ns,
                         .last.time_ns = TIME_UNKNOWN,
                         .preemption = leg->first_preemption };

    walk.last.step = replica_step_near(walk.replica, life->start_ns, &accountant->near);
    settle_as(&walk, timeline_only_prefills(leg) ? CAUSE_FRONTEND : CAUSE_HANDOVER,
              MIN(life->start_ns, end_ns));
    settle_as(&walk, CAUSE_FRONTEND, MIN(leg->handed_ns, end_ns));
    settle_steps(&walk, ROLE_UNSEEN, MIN(life->queue_ns, end_ns));
    settle_as(&walk, leg->awaits_prefill ? CAUSE_REMOTE_PREFILL : CAUSE_KV_TRANSFER,
              MIN(leg->ready_ns, end_ns));
    settle_queue(&walk, MIN(life->prefill_ns, end_ns));
    settle_prefill(&walk, MIN(life->decode_ns, end_ns));
    walk.time_ns = account->decode_ns;
    settle_running(&walk, ROLE_DECODING, end_ns);
    for (enum cause cause = 0; culprits && cause < CAUSE_COUNT; cause++)
        rank_culprits(&culprits->of[cause]);
}

bool accountant_begin(struct accountant *accountant, const struct replica *replica)
{
    accountant->preemptions = spool_open(&replica->preemptions);
    accountant->near = 0;
    return step_sums_make(&accountant->sums, replica);
}

void accountant_clear(struct accountant *accountant)
{
    step_sums_clear(&accountant->sums);
}

void account_blames_clear(struct account_blames *culprits)
{
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        vector_clear(&culprits->of[cause]);
}
