/* What happens to requests between nodes and in the prefix cache, and what their sender does. */
#include "analysis/diagnosis/rule.h"
#include "analysis/diagnosis/stack_evidence.h"

#define CACHE_BLOCKS 20
#define CACHE_BLOCK_REQUESTS_MIN 5

/* Requests wait for their own caches, and all wait for a connector that works inside the step. */
static const char *check_kv_transfer(struct evaluation *evaluation)
{
    struct cost waits = evaluation_entry(evaluation), steps = cost_of_connector(evaluation);
    struct cost cost = waits;
    double share = evaluation_ttft_share(evaluation, &waits);

    cost_merge(&cost, steps);
    if (waits.requests == 0 && !evaluation_is_large(evaluation, &cost))
        return evaluation->stretch->entries.of[CAUSE_REMOTE_PREFILL].requests > 0
                   ? "without the prefill node's session, the transfer cannot be told from the "
                     "prefill"
                   : "no request waited for another node's KV cache";

    const struct evidence *evidence = EVIDENCE(
        { "mean_transfer_ms", cost_mean_ms(&waits) }, { "longest_transfer_ms", waits.worst_ms },
        { "ttft_share", share }, { "in_steps_ms", steps.lost_ms });
    if (cost_ms(&waits) >= cost_ms(&steps)) {
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "Requests waited %.0f ms for their KV cache from another node, %.0f %% of TTFT.",
               cost_mean_ms(&waits), 100 * share);
        return CHECKED;
    }
    report(evaluation, SEVERITY_WARNING, cost, evidence,
           "The KV connector works inside the steps, and held all requests up for %.1f s in all.",
           steps.lost_ms / 1000);
    report_connector_functions(evaluation, steps.lost_ms * NS_PER_MS);
    return CHECKED;
}

static const char *check_handover(struct evaluation *evaluation)
{
    return evaluation->deployment->has_legs ? check_wait(evaluation)
                                            : "no request passed from one instance to another";
}

/* Sums over the requests that came before this one. */
struct cache_mark {
    double requests, input_tokens, cached_tokens;
    int64_t time_ns;
};

/* Gives the number of blocks between the marks. */
static size_t mark_blocks(const struct evaluation *evaluation,
                          struct cache_mark marks[static CACHE_BLOCKS + 1])
{
    size_t requests = (size_t)evaluation->stretch->entries.requests;
    size_t size = MAX(requests / CACHE_BLOCKS + 1, CACHE_BLOCK_REQUESTS_MIN), count = 0;
    struct cache_mark sum = { 0 };

    TIMELINES_FOREACH (timeline, evaluation) {
        if (timeline->cached_tokens < 0 || timeline->input_tokens <= 0)
            continue;
        sum.time_ns = timeline->life.start_ns;
        if ((size_t)sum.requests % size == 0)
            marks[count++] = sum;
        sum.requests++;
        sum.input_tokens += timeline->input_tokens;
        sum.cached_tokens += MIN(timeline->cached_tokens, timeline->input_tokens);
    }
    marks[count] = sum;
    return count;
}

static double hit_rate(const struct cache_mark *from, const struct cache_mark *to)
{
    return ratio(to->cached_tokens - from->cached_tokens, to->input_tokens - from->input_tokens);
}

/* What an input token added to the steps, between two marks. */
static double input_token_ns(const struct replica *replica, const struct cache_mark *from,
                             const struct cache_mark *to)
{
    double sum_ns = 0;

    VECTOR_FOREACH (step, &replica->steps)
        if (step->begin_ns >= from->time_ns && step->begin_ns < to->time_ns)
            sum_ns += (double)step->prompts_ns;
    return ratio(sum_ns, to->input_tokens - from->input_tokens);
}

static const char *check_prefix_cache(struct evaluation *evaluation)
{
    struct cache_mark marks[CACHE_BLOCKS + 1];
    const struct cache_mark *end = marks + mark_blocks(evaluation, marks), *from = NULL, *to = NULL;
    double most_tokens = 0;

    if (end == marks)
        return "the engine reported no cached tokens";
    for (const struct cache_mark *a = marks + 1; a < end; a++)
        for (const struct cache_mark *b = a + 1; b <= end; b++) {
            double drop = hit_rate(marks, a) - hit_rate(a, b);
            double tokens = drop * (b->input_tokens - a->input_tokens);
            /* Four standard errors, were each request a toss of a coin. */
            double chance = 2 * sqrt(1 / a->requests + 1 / (b->requests - a->requests));

            if (drop >= fmax(0.2, chance) && tokens > most_tokens)
                most_tokens = tokens, from = a, to = b;
        }
    if (!from)
        return CHECKED;

    double before = hit_rate(marks, from), after = hit_rate(from, to);
    /* New tokens still attend to cached ones, so a hit saves less than its share of the tokens. */
    double hit_share = ratio(input_token_ns(evaluation->replica, marks, from),
                             input_token_ns(evaluation->replica, from, to));
    double saved = fmin((before - after) / (1 - after), 1 - hit_share);
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->end_ns > from->time_ns && step->begin_ns <= to->time_ns)
            evaluation_lose(evaluation, step, (double)step->prompts_ns * saved);
    report(evaluation, SEVERITY_WARNING, evaluation_cost(evaluation, PAID_BY_ALL),
           EVIDENCE({ "hit_rate_before", before }, { "hit_rate", after }, { "threshold", 0.2 },
                    { "extra_tokens", round(most_tokens) }),
           "The prefix cache's share of input tokens fell from %.0f %% to %.0f %%.", 100 * before,
           100 * after);
    return CHECKED;
}

/* Where requests pass from one instance to another, a client waits while any of them works. */
static bool shares_clients(const struct evaluation *evaluation, const struct replica *other)
{
    return evaluation->deployment->has_legs || replica_is_sibling(other, evaluation->replica);
}

static bool is_first_for_clients(const struct evaluation *evaluation)
{
    const struct replica *first = evaluation->deployment->replicas.items;

    if (!evaluation->deployment->has_legs)
        return evaluation_is_first_of_instance(evaluation);
    while (first->timelines.count == 0)
        first++;
    return first == evaluation->replica;
}

/* Of the replica's requests that arrived in that range. False without memory. */
static bool add_lives(time_ranges *lives, const struct replica *replica, struct range range)
{
    struct spool_cursor timelines = spool_open(&replica->timelines);

    timelines.index = replica_arrivals_before(replica, range.from_ns);
    for (const struct request_timeline *each;
         (each = spool_next(&timelines)) && each->life.start_ns < range.to_ns;)
        if (!spool_push(lives, (struct time_range){ each->life.start_ns, each->life.end_ns }))
            return false;
    return true;
}

/* It adds no latency, so it costs nothing: it is the throughput that misleads. */
static const char *check_client(struct evaluation *evaluation)
{
    AUTO_SPOOL time_ranges lives = { 0 };
    struct cost cost = { 0 };
    double idle_ms = 0;

    if (!is_first_for_clients(evaluation))
        return CHECKED;
    VECTOR_FOREACH (replica, &evaluation->deployment->replicas)
        if (shares_clients(evaluation, replica))
            evaluation->is_out_of_memory |= !add_lives(&lives, replica, evaluation->stretch->range);
    evaluation->is_out_of_memory |= !spool_sort(&lives, time_range_compare);
    SPOOL_FOREACH (life, &lives) {
        idle_ms += cost.has_range ? fmax(elapsed_ms(cost.end_ns, life->start_ns), 0) : 0;
        cost_extend(&cost, life->start_ns, life->end_ns);
    }

    double share = ratio(idle_ms, elapsed_ms(cost.start_ns, cost.end_ns));
    if (lives.count < 10)
        return "there are too few requests";
    if (share >= 0.2)
        report(evaluation, SEVERITY_INFO, cost,
               EVIDENCE({ "idle_ms", idle_ms }, { "idle_share", share }, { "threshold", 0.2 }),
               "No request was in flight for %.0f %% of the time, so the throughput is the "
               "client's.",
               100 * share);
    return CHECKED;
}

const struct rule request_rules[] = {
    { "handover_slow", check_handover, NEEDS_REQUESTS, .bar = BAR_OVERHEAD, .cause = CAUSE_HANDOVER,
      .remedies = REMEDIES({ ANY_ENGINE, "Check the CPU and the connection pool of the proxy "
                                         "between the prefill and decode nodes" }) },
    { "kv_transfer_slow", check_kv_transfer, NEEDS_REQUESTS, .bar = BAR_OVERHEAD,
      .cause = CAUSE_KV_TRANSFER, .explains = "host_bound engine_stall prefill_stall",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Check the RoCE links and the connect timeouts between the nodes" },
          { VLLM, "A layer-wise connector in --kv-transfer-config sends while it prefills",
            "vllm_ascend_version !kv_connector~Layerwise" }) },
    { "prefix_cache_drop", check_prefix_cache, NEEDS_REQUESTS | NEEDS_STEPS, .reach = REACH_PHASE,
      .explains = "prefill_stall queue_saturated token_budget_full",
      .remedies = REMEDIES({ ANY_ENGINE, "Route each conversation to one replica" },
                           { SGLANG, "Set --schedule-policy lpm", "!schedule_policy=lpm" }) },
    { "client_limited", check_client, NEEDS_REQUESTS, .reach = REACH_PHASE,
      .remedies =
          REMEDIES({ ANY_ENGINE, "To measure the engine, run more clients, on another host" }) },
    { 0 },
};
