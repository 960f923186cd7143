#include "analysis/diagnosis/step_sums.h"

#include <string.h>

/* The step's work, while its time is being divided. */
#define WORK CAUSE_PREFILL

/* Where each root cause shows, the likeliest place first. Each list ends with WORK. */
static const enum cause symptoms[CLAIM_COUNT][6] = {
#define OF(cause) [(cause)-CAUSE_CLAIMED]
    OF(CAUSE_COLD_START) = { CAUSE_LOSS + LOSS_COMPILE, CAUSE_UNEXPLAINED, CAUSE_HOST_LAUNCH,
                             WORK },
    OF(CAUSE_CPU_THROTTLED) = { CAUSE_LOSS + LOSS_HOST, CAUSE_UNEXPLAINED, CAUSE_LOSS + LOSS_RANK,
                                CAUSE_HOST_LAUNCH, WORK },
    OF(CAUSE_CPU_CONTENTION) = { CAUSE_LOSS + LOSS_HOST, CAUSE_UNEXPLAINED, CAUSE_LOSS + LOSS_RANK,
                                 CAUSE_HOST_LAUNCH, WORK },
    OF(CAUSE_NPU_THROTTLED) = { CAUSE_LOSS + LOSS_RANK, CAUSE_UNEXPLAINED, WORK },
    OF(CAUSE_GRAPH_MISS) = { CAUSE_HOST_LAUNCH, CAUSE_UNEXPLAINED, WORK },
#undef OF
};

/* Moves up to `time_ns`, and gives what it could not. */
static int64_t move(struct step_split *split, enum cause from, enum cause to, int64_t time_ns)
{
    int64_t gap_ns = clamp(time_ns, 0, split->gap[from]);
    int64_t work_ns = clamp(time_ns - gap_ns, 0, split->work[from]);

    split->gap[from] -= gap_ns;
    split->gap[to] += gap_ns;
    split->work[from] -= work_ns;
    split->work[to] += work_ns;
    return time_ns - gap_ns - work_ns;
}

static int64_t sum_of(const struct step_split *split, const enum cause *symptom)
{
    int64_t sum_ns = 0;

    do
        sum_ns += split->gap[*symptom] + split->work[*symptom];
    while (*symptom++ != WORK);
    return sum_ns;
}

static void settle_claim(struct step_split *split, const struct step *step)
{
    enum cause cause = step->claimant;
    const enum cause *symptom = symptoms[cause - CAUSE_CLAIMED];
    int64_t time_ns = (int64_t)step->claimed_ns;

    if (step_stall_is_claimed(step))
        time_ns = move(split, CAUSE_LOSS + LOSS_STALL, cause,
                       MAX(time_ns, step_lost_ns(step, LOSS_STALL)));

    double share = step->is_claim_even ? ratio((double)time_ns, (double)sum_of(split, symptom)) : 1;
    do {
        int64_t part_ns =
            MIN(part_of(split->gap[*symptom] + split->work[*symptom], share), time_ns);

        time_ns -= part_ns - move(split, *symptom, cause, part_ns);
    } while (*symptom++ != WORK);
}

/*
 * The prompts that fill a budget must be computed anyway, and those behind them simply queue. What
 * a larger budget would save is the rest of the step.
 */
static void view_work(struct step_split *split, const struct step *step, int64_t work_ns)
{
    int64_t due_ns = step_due_ns(step);
    double kept = work_ns >= due_ns ? 1 : (double)work_ns / (double)due_ns;
    int64_t prompts_ns = MIN(part_of((int64_t)step->prompts_ns, kept), work_ns);

    split->work[step->hold] = step->hold == CAUSE_TOKEN_BUDGET ? work_ns - prompts_ns : work_ns;
    split->work[CAUSE_QUEUED] = 0;
    split->work[CAUSE_PREFILL_STALL] = step->batch->decode_size > 0 ? prompts_ns : work_ns;
    split->work[CAUSE_DECODE] = step->batch->prefill_size > 0 ? 0 : work_ns;
    split->work[SUM_PROMPT_TOKENS] = step->batch->prefill_tokens;
}

void step_split(const struct step *step, struct step_split *ret)
{
    memset(ret, 0, sizeof(*ret));
    memcpy(ret->gap + CAUSE_LOSS, step->gap_lost_ns, sizeof(step->gap_lost_ns));
    memcpy(ret->work + CAUSE_LOSS, step->step_lost_ns, sizeof(step->step_lost_ns));
    ret->work[WORK] = step_work_ns(step);
    move(ret, WORK, CAUSE_HOST_LAUNCH, step->launch_ns);
    move(ret, WORK, CAUSE_UNEXPLAINED, (int64_t)step->excess_ns - step->launch_ns);
    if (step->claimed_ns > 0)
        settle_claim(ret, step);

    int64_t work_ns = ret->work[WORK];
    ret->work[WORK] = 0;
    if (step->batch)
        view_work(ret, step, work_ns);
}

bool step_sums_make(struct step_sums *sums, const struct replica *replica)
{
    *sums = (struct step_sums){ replica };
    for (size_t i = 0; i < replica->steps.count; i++) {
        step_split(&replica->steps.items[i], &sums->split);
        for (size_t sum = 0; sum < SUM_COUNT; sum++) {
            int64_t amount = sums->split.gap[sum] + sums->split.work[sum];
            int64_t **before = &sums->before[sum];

            if (amount > 0 && !*before &&
                !(*before = calloc(replica->steps.count + 1, sizeof(**before))))
                return false;
            if (*before)
                (*before)[i + 1] = (*before)[i] + amount;
        }
    }
    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        if (sums->before[sum])
            sums->used[sums->used_count++] = sum;
    return true;
}

void step_sums_clear(struct step_sums *sums)
{
    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        free(TAKE(sums->before[sum]));
}

static double share_passed(int64_t time_ns, int64_t start_ns, int64_t end_ns)
{
    return time_ns >= end_ns ? 1 : ratio((double)(time_ns - start_ns), (double)(end_ns - start_ns));
}

/* Within a step's gap, and within its work, each cause is taken to be spread evenly. */
void step_sums_read(struct step_sums *sums, int64_t time_ns, uint32_t near,
                    struct sums_reading *ret)
{
    const struct replica *replica = sums->replica;
    uint32_t index = replica_step_near(replica, time_ns, &near);

    ret->time_ns = time_ns;
    ret->step = index;
    for (size_t i = 0; i < sums->used_count; i++)
        ret->sums[sums->used[i]] = sums->before[sums->used[i]][index];
    if (index == replica->steps.count || time_ns <= replica->steps.items[index].from_ns)
        return;

    const struct step *step = &replica->steps.items[index];
    double gap = share_passed(time_ns, step->from_ns, step->begin_ns);
    double work = share_passed(time_ns, step->begin_ns, step->end_ns);
    if (sums->split_step != step)
        step_split(sums->split_step = step, &sums->split);
    for (size_t i = 0; i < sums->used_count; i++) {
        size_t sum = sums->used[i];

        ret->sums[sum] += part_of(sums->split.gap[sum], gap) + part_of(sums->split.work[sum], work);
    }
}
