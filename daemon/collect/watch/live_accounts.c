/*
 * A request's way through the live ledger's sums. All of its time starts out as its stage's, and
 * whatever has a better name is moved from there, so the causes add up to the phase.
 */
#include "base/vector.h"
#include "collect/watch/live_ledger.h"
#include "session/rows.h"

void live_account_update(struct live_account *account, const struct request_update *update,
                         int64_t time_ns)
{
    if (update->remote_kv_ns != UNKNOWN)
        account->remote_kv_ns = time_clamp(update->remote_kv_ns);
    if (update->event == REQUEST_PREEMPTED && !(account->preempted_ns && account->is_recomputing))
        account->preempted_ns = time_ns;
    account->is_recomputing &= update->event != REQUEST_PREEMPTED;
}

void live_account_add_chunk(struct live_account *account, uint32_t tokens)
{
    account->prompt_tokens += (float)tokens;
    account->is_recomputing = account->preempted_ns;
}

void live_account_resume(struct live_account *account, enum ledger_phase phase, int64_t time_ns)
{
    count_add(&account->preemptions_ns[phase], MAX(time_ns - account->preempted_ns, 0));
    account->resumed_ns = time_ns;
    account->preempted_ns = 0;
    account->is_recomputing = false;
}

struct walk {
    struct {
        const struct ledger_mark *items;
        size_t count;
    } marks;
    double *time_ns;
    int64_t now_ns, end_ns; /* all before the first is settled */
    int64_t preempted_ns,
        resumed_ns;      /* several preemptions count as one, that ends with the last */
    double others_share; /* of the prompt tokens in the steps of its prefill */
};

/* The mark of the step or gap that is under way. */
static size_t mark_at(const struct walk *walk, int64_t time_ns)
{
    return vector_count_before(&walk->marks, mark, mark->time_ns <= time_ns);
}

/* Adds the sums up to a moment, times `sign`. Between two marks they grow evenly. */
static void read_sums(const struct walk *walk, int64_t time_ns, int sign,
                      int64_t sums[static SUM_COUNT])
{
    if (walk->marks.count == 0)
        return;

    size_t index = mark_at(walk, time_ns);
    const struct ledger_mark *from = &walk->marks.items[MAX(index, 1) - 1];
    const struct ledger_mark *to = &walk->marks.items[MIN(index, walk->marks.count - 1)];
    double passed =
        from < to ? (double)(time_ns - from->time_ns) / (double)(to->time_ns - from->time_ns) : 0;

    for (size_t sum = 0; sum < SUM_COUNT; sum++)
        sums[sum] += sign * (from->sums[sum] +
                             (int64_t)(passed * (double)(to->sums[sum] - from->sums[sum])));
}

static void sums_until(const struct walk *walk, int64_t end_ns, int64_t sums[static SUM_COUNT])
{
    read_sums(walk, end_ns, 1, sums);
    read_sums(walk, walk->now_ns, -1, sums);
}

/* For time that has its cause whatever the steps did. */
static void settle_as(struct walk *walk, enum cause cause, int64_t end_ns)
{
    end_ns = clamp(end_ns, walk->now_ns, walk->end_ns);
    walk->time_ns[cause] += (double)(end_ns - walk->now_ns);
    walk->now_ns = end_ns;
}

static void settle_steps(struct walk *walk, enum request_role role, int64_t end_ns)
{
    int64_t sums[SUM_COUNT] = { 0 };

    end_ns = MIN(end_ns, walk->end_ns);
    if (end_ns <= walk->now_ns)
        return;
    sums_until(walk, end_ns, sums);
    for (size_t sum = CAUSE_COUNT; sum-- > 0;) {
        enum cause cause = cause_of_sum(sum, role);
        double share =
            cause == CAUSE_PREFILL_STALL && role != ROLE_DECODING ? walk->others_share : 1;

        if (cause != CAUSE_COUNT && sums[sum] > 0)
            settle_as(walk, cause,
                      walk->now_ns +
                          MIN((int64_t)(share * (double)sums[sum]), end_ns - walk->now_ns));
    }
    settle_as(walk, role_causes[role], end_ns);
}

static void settle_running(struct walk *walk, enum request_role role, int64_t end_ns)
{
    settle_steps(walk, role, MIN(walk->preempted_ns, end_ns));
    if (walk->now_ns >= walk->preempted_ns)
        settle_as(walk, CAUSE_PREEMPTED, MIN(walk->resumed_ns, end_ns));
    settle_steps(walk, role, end_ns);
}

static bool is_step(const struct ledger_mark *mark)
{
    return mark->time_ns > mark->scheduled_ns;
}

/* The step that is running now, if another has followed it. Otherwise NULL. */
static const struct ledger_mark *step_in_flight(const struct walk *walk)
{
    size_t index = mark_at(walk, walk->now_ns);

    return index + 1 < walk->marks.count && is_step(&walk->marks.items[index])
               ? &walk->marks.items[index]
               : NULL;
}

/* The scheduler has its first say when it makes the next batch. */
static void settle_queue(struct walk *walk, int64_t end_ns)
{
    const struct ledger_mark *step = step_in_flight(walk);

    if (step && step->scheduled_ns < walk->now_ns)
        settle_steps(walk, ROLE_UNSEEN, MIN(MIN(step->time_ns, step[1].scheduled_ns), end_ns));
    settle_steps(walk, ROLE_QUEUED, end_ns);
}

static void settle_prefill(struct walk *walk, double prompt_tokens)
{
    int64_t scheduled_ns = walk->now_ns, sums[SUM_COUNT] = { 0 };

    /* Where steps overlap, its batch is made while earlier ones still run. */
    for (const struct ledger_mark *step; walk->now_ns < walk->end_ns &&
                                         (step = step_in_flight(walk)) &&
                                         step[1].scheduled_ns <= scheduled_ns;)
        settle_running(walk, ROLE_UNSEEN, step->time_ns);
    sums_until(walk, walk->end_ns, sums);
    if (prompt_tokens > 0 && (double)sums[SUM_PROMPT_TOKENS] > prompt_tokens)
        walk->others_share = 1 - prompt_tokens / (double)sums[SUM_PROMPT_TOKENS];

    /* The last step to have ended is the one that made the first token. */
    size_t ended = mark_at(walk, walk->end_ns);
    ended -= ended > 0 && !is_step(&walk->marks.items[ended - 1]);
    if (ended >= 2)
        settle_running(walk, ROLE_CHUNKED, walk->marks.items[ended - 2].time_ns);
    settle_running(walk, ROLE_PREFILLING, walk->end_ns);
}

static void settle_ttft(struct walk *walk, const struct live_account *account,
                        const struct lifecycle *life)
{
    int64_t scheduled_ns = clamp(life->scheduled_ns, walk->now_ns, walk->end_ns);

    settle_as(walk, CAUSE_FRONTEND, MIN(lifecycle_submitted_ns(life), scheduled_ns));
    settle_steps(walk, ROLE_UNSEEN, MIN(lifecycle_queued_ns(life), scheduled_ns));
    settle_as(walk, CAUSE_KV_TRANSFER, MIN(walk->now_ns + account->remote_kv_ns, scheduled_ns));
    settle_queue(walk, scheduled_ns);
    settle_prefill(walk, account->prompt_tokens);
}

void live_ledger_charge(const struct live_ledger *ledger, const struct live_account *account,
                        const struct lifecycle *life, enum ledger_phase phase,
                        double time_ns[static CAUSE_COUNT])
{
    bool is_ttft = phase == LEDGER_TTFT;
    struct walk walk = {
        .marks = { ledger ? ledger->marks : NULL, ledger ? ledger->mark_count : 0 },
        .time_ns = time_ns,
        .now_ns = is_ttft ? life->arrived_ns : life->first_token_ns,
        .end_ns = is_ttft ? life->first_token_ns : life->finished_ns,
        .resumed_ns = is_ttft ? life->first_token_ns : account->resumed_ns,
    };

    if (walk.end_ns <= walk.now_ns)
        return;
    walk.preempted_ns = walk.resumed_ns - account->preemptions_ns[phase];
    if (is_ttft)
        settle_ttft(&walk, account, life);
    else
        settle_running(&walk, ROLE_DECODING, walk.end_ns);
}

bool live_ledger_tells(enum ledger_phase phase, enum cause cause)
{
    if (cause >= CAUSE_CLAIMED || cause == CAUSE_LOSS + LOSS_RANK)
        return false;
    if (phase == LEDGER_DECODE)
        return cause >= CAUSE_DECODE;
    return cause != CAUSE_DECODE && cause != CAUSE_HANDOVER && cause != CAUSE_REMOTE_PREFILL;
}
