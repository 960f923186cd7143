#include "analysis/diagnosis/ledger.h"

#include "base/json.h"
#include "base/text.h"

/* A request came in a burst if it came this soon after the queue formed, as a share of its TTFT. */
#define BURST_SHARE 0.25

static void side_merge(struct ledger_side *side, const struct ledger_side *other)
{
    side->requests += other->requests;
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        side->time_ns[cause] += other->time_ns[cause];
}

void ledger_merge(struct ledger *ledger, const struct ledger *other)
{
    side_merge(&ledger->ttft, &other->ttft);
    side_merge(&ledger->decode, &other->decode);
}

json_t *ledger_describe_times(const double time_ms[static CAUSE_COUNT])
{
    json_auto_t *entries = json_array();

    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++) {
        double rounded_ms = round(time_ms[cause] * NS_PER_MS) / NS_PER_MS;
        size_t place = json_array_size(entries);

        while (place > 0 &&
               fabs(number_at(json_array_get(entries, place - 1), "ms")) < fabs(rounded_ms))
            place--;
        if (rounded_ms != 0 &&
            json_array_insert_new(
                entries, place,
                json_pack("{s:s, s:f}", "cause", cause_words[cause].name, "ms", rounded_ms)) < 0)
            return NULL;
    }
    return TAKE(entries);
}

/* It is the running sum that is rounded to a nanosecond, so that the entries add up to the mean. */
static json_t *describe_side(const struct ledger_side *side)
{
    double means_ms[CAUSE_COUNT] = { 0 }, sum_ns = 0, told_ns = 0;

    for (enum cause cause = 0; side->requests > 0 && cause < CAUSE_COUNT; cause++) {
        sum_ns += side->time_ns[cause];
        means_ms[cause] = ms(round(sum_ns / side->requests) - told_ns);
        told_ns = round(sum_ns / side->requests);
    }
    return ledger_describe_times(means_ms);
}

json_t *ledger_describe(const struct ledger *ledger)
{
    return json_pack("{s:o, s:o}", "ttft_ms", describe_side(&ledger->ttft), "decode_ms",
                     describe_side(&ledger->decode));
}

static void weigh_side(const json_t *side, double weight, double time_ms[static CAUSE_COUNT])
{
    const json_t *entry;
    size_t i;

    json_array_foreach (side, i, entry)
        for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
            if (text_equal(json_string_value(json_at(entry, "cause")), cause_words[cause].name))
                time_ms[cause] += weight * number_at(entry, "ms");
}

void ledger_weigh(const json_t *ledger, enum ledger_sides sides, double weight,
                  double time_ms[static CAUSE_COUNT])
{
    if (sides & SIDE_TTFT)
        weigh_side(json_at(ledger, "ttft_ms"), weight, time_ms);
    if (sides & SIDE_DECODE)
        weigh_side(json_at(ledger, "decode_ms"), weight, time_ms);
}

bool slowest_tenth_begin(struct slowest_tenth *tenth, const struct workload *workload,
                         struct range range)
{
    struct values ttfts = { 0 }, tpots = { 0 };
    struct distribution ttft_ms, tpot_ms;

    SPOOL_FOREACH (request, &workload->requests)
        if (range_holds(range, request->start_ns)) {
            struct latencies latencies = latencies_of(request);

            values_add(&ttfts, latencies.ttft_ms);
            values_add(&tpots, latencies.tpot_ms);
        }

    bool is_whole = values_finish(&ttfts, &ttft_ms);
    is_whole &= values_finish(&tpots, &tpot_ms);
    *tenth = (struct slowest_tenth){ ttft_ms.percentiles[P90], tpot_ms.percentiles[P90] };
    return is_whole;
}

/* A request with two legs is counted once. */
static void side_add(struct ledger_side *side, const int64_t time_ns[static CAUSE_COUNT],
                     const struct request_timeline *timeline)
{
    side->requests += !timeline_only_prefills(timeline);
    for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
        side->time_ns[cause] += (double)time_ns[cause];
}

/* A scheduler may admit many at once, so they are a queue until they have their first tokens. */
bool came_in_burst(struct time_range *queue, const struct life *life)
{
    bool is_first = queue->end_ns == 0 || life->start_ns >= queue->end_ns;

    if (is_first)
        queue->start_ns = life->start_ns;
    queue->end_ns = MAX(queue->end_ns, life->decode_ns);
    return !is_first && (double)(life->start_ns - queue->start_ns) <
                            BURST_SHARE * (double)(life->decode_ns - life->start_ns);
}

static bool is_wait_for_steps(enum cause cause)
{
    return cause == CAUSE_PICKUP || (cause >= CAUSE_QUEUED && cause < CAUSE_PREFILL);
}

/*
 * Whoever is spared a step is also spared what every step loses, such as the host's gap. This is
 * the time of the request's steps over that of their work alone.
 */
static double step_overhead(const int64_t time_ns[static CAUSE_COUNT])
{
    double work_ns = (double)(time_ns[CAUSE_PREFILL] + time_ns[CAUSE_PREFILL_STALL]), lost_ns = 0;

    for (enum cause cause = 0; cause < CAUSE_PREFILL; cause++)
        work_ns += is_wait_for_steps(cause) ? (double)time_ns[cause] : 0;
    for (enum cause cause = CAUSE_LOSS + LOSS_RANK; cause < CAUSE_UNEXPLAINED; cause++)
        lost_ns += cause != CAUSE_COLD_START ? (double)time_ns[cause] : 0;
    return work_ns > 0 ? 1 + lost_ns / work_ns : 1;
}

static void charge_wait(struct cost *cost, double wait_ms, const struct life *life)
{
    if (wait_ms == 0)
        return;
    cost_charge(cost, 0, wait_ms);
    cost_extend(cost, life->start_ns, life->decode_ns);
    cost->ttft_ms = cost->queue_ms;
}

static void charge_waits(struct entries *entries, const struct account *account,
                         const struct life *life)
{
    bool is_burst = came_in_burst(&entries->queue, life);
    double overhead = step_overhead(account->ttft_ns);
    /* Prompts that came at once may also be computed at once, and so each waits for all. */
    double burst_ms = is_burst ? ms((double)account->ttft_ns[CAUSE_PREFILL_STALL]) : 0;

    for (enum cause cause = 0; cause < CAUSE_PREFILL; cause++) {
        double wait_ms =
            ms((double)account->ttft_ns[cause]) * (is_wait_for_steps(cause) ? overhead : 1);

        if (is_burst && (cause == CAUSE_QUEUED || cause == CAUSE_PICKUP))
            burst_ms += wait_ms;
        else
            charge_wait(&entries->of[cause], wait_ms, life);
    }
    charge_wait(&entries->burst, burst_ms, life);
}

void entries_add(struct entries *entries, struct slowest_tenth *tenth,
                 struct accountant *accountant, const struct request_timeline *timeline)
{
    const struct latencies *latencies = &timeline->latencies;
    struct account account = { 0 };

    account_add_leg(&account, accountant, timeline, NULL);
    if (!isnan(latencies->ttft_ms))
        side_add(&entries->ledger.ttft, account.ttft_ns, timeline);
    if (!isnan(latencies->tpot_ms))
        side_add(&entries->ledger.decode, account.decode_ns, timeline);
    if (latencies->ttft_ms >= tenth->least_ttft_ms)
        side_add(&tenth->ledger.ttft, account.ttft_ns, timeline);
    if (latencies->tpot_ms >= tenth->least_tpot_ms)
        side_add(&tenth->ledger.decode, account.decode_ns, timeline);

    charge_waits(entries, &account, &timeline->life);
    if (timeline->is_preempted) {
        struct cost *cost = &entries->of[CAUSE_PREEMPTED];
        int64_t early_ns = account.ttft_ns[CAUSE_PREEMPTED];

        cost_charge(cost, ms((double)(early_ns + account.decode_ns[CAUSE_PREEMPTED])), 0);
        cost->ttft_ms += ms((double)early_ns);
    }
    entries->requests++;
    entries->ttft_ms += ms((double)(timeline->life.decode_ns - timeline->life.start_ns));
}

void entries_merge(struct entries *entries, const struct entries *other)
{
    ledger_merge(&entries->ledger, &other->ledger);
    entries->requests += other->requests;
    entries->ttft_ms += other->ttft_ms;
    for (enum cause cause = 0; cause < CAUSE_LOSS; cause++)
        cost_add(&entries->of[cause], other->of[cause]);
    cost_add(&entries->burst, other->burst);
}
