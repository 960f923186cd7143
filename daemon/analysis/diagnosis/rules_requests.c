/* What happens to requests before the scheduler has them, and what their sender does. */
#include "analysis/diagnosis/rule.h"
#include "analysis/diagnosis/stack_evidence.h"

#define TTFT_SHARE 0.2
#define CACHE_BLOCKS 20
#define CACHE_BLOCK_REQUESTS_MIN 5

static double ttft_ms(const struct request_timeline *timeline)
{
    return elapsed_ms(timeline->life.start_ns, timeline->life.decode_ns);
}

static double span_ms(const struct engine_process *process, enum activity activity)
{
    double sum = 0;

    SPOOL_FOREACH (span, &process->spans[activity])
        sum += elapsed_ms(span->start_ns, span->end_ns);
    return process->spans[activity].count ? sum : NAN;
}

/* False if its CPU was not sampled. */
static bool check_front(struct evaluation *evaluation, const struct engine_process *front,
                        bool *ret_is_bound)
{
    struct gauge_cursor cursor = gauges_cursor(evaluation->deployment->gauges, "process.cpu_pct",
                                               front->node, COUNT_UNKNOWN, front->pid);
    struct tally cpu = { 0 }, ttfts = { 0 };
    struct cost cost = { 0 };

    SPOOL_FOREACH (timeline, &evaluation->replica->timelines) {
        double percent = gauge_rate(&cursor, timeline->life.start_ns);

        if (!timeline->has_handover || !(percent >= 90))
            continue;
        cost_charge(&cost, 0, elapsed_ms(timeline->life.start_ns, timeline->handed_ns));
        cost_extend(&cost, timeline->life.start_ns, timeline->handed_ns);
        tally_add(&cpu, percent);
        tally_add(&ttfts, ttft_ms(timeline));
    }

    double share = ratio(cost.queue_ms, ttfts.sum);
    *ret_is_bound = cost.requests >= 10 && share >= TTFT_SHARE;
    if (*ret_is_bound)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "pid", front->pid }, NODE_EVIDENCE(front->node_name),
                        { "cpu_pct", tally_mean(&cpu) }, { "ttft_share", share },
                        { "threshold", TTFT_SHARE },
                        { "mean_tokenize_ms", cost.queue_ms / (double)cost.requests },
                        { "detokenize_ms", span_ms(front, ACTIVITY_DETOKENIZE) }),
               "The API server used %.0f %% of a core, and %.0f %% of TTFT passed before requests "
               "reached the engine.",
               tally_mean(&cpu), 100 * share);
    if (*ret_is_bound)
        report_front_functions(evaluation, front, cost.start_ns, cost.end_ns);
    return cursor.gauge;
}

static const char *check_frontend(struct evaluation *evaluation)
{
    bool has_handovers = false, has_cpu = false, is_bound = false;

    SPOOL_FOREACH (timeline, &evaluation->replica->timelines)
        has_handovers |= timeline->has_handover;
    if (!has_handovers)
        return "the engine reported no tokenize spans";
    VECTOR_FOREACH (process, &evaluation->replica->processes)
        if ((*process)->is_front && !is_bound)
            has_cpu |= check_front(evaluation, *process, &is_bound);
    return has_cpu ? CHECKED : "the API server's CPU was not sampled";
}

static const char *check_kv_transfer(struct evaluation *evaluation)
{
    struct tally ttfts = { 0 };
    struct cost cost = { 0 };

    SPOOL_FOREACH (timeline, &evaluation->replica->timelines) {

        if (!timeline->has_remote_kv)
            continue;
        cost_charge(&cost, 0, elapsed_ms(timeline->handed_ns, timeline->ready_ns));
        cost_extend(&cost, timeline->handed_ns, timeline->ready_ns);
        tally_add(&ttfts, ttft_ms(timeline));
    }
    if (ttfts.count == 0)
        return "no request waited for another node's KV cache";

    double share = ratio(cost.queue_ms, ttfts.sum), mean_ms = cost.queue_ms / (double)ttfts.count;
    /* A decode node's TTFT is little but the transfer, so a quick one is no finding. */
    if (share >= TTFT_SHARE && mean_ms >= 50)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "mean_transfer_ms", mean_ms }, { "longest_transfer_ms", cost.worst_ms },
                        { "ttft_share", share }, { "threshold", TTFT_SHARE }),
               "Requests waited %.0f ms for their KV cache from another node, %.0f %% of TTFT.",
               mean_ms, 100 * share);
    return CHECKED;
}

/* Sums over the requests that came before this one. */
struct cache_mark {
    double requests, input_tokens, cached_tokens;
    int64_t time_ns;
};

/* Gives the number of blocks between the marks. */
static size_t mark_blocks(const struct replica *replica,
                          struct cache_mark marks[static CACHE_BLOCKS + 1])
{
    size_t size = MAX(replica->timelines.count / CACHE_BLOCKS + 1, CACHE_BLOCK_REQUESTS_MIN),
           count = 0;
    struct cache_mark sum = { 0 };

    SPOOL_FOREACH (timeline, &replica->timelines) {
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

static const char *check_prefix_cache(struct evaluation *evaluation)
{
    struct cache_mark marks[CACHE_BLOCKS + 1];
    const struct cache_mark *end = marks + mark_blocks(evaluation->replica, marks), *from = NULL,
                            *to = NULL;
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
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->end_ns > from->time_ns && step->begin_ns <= to->time_ns)
            evaluation_lose(evaluation, step,
                            (double)step->prefill_ns * (before - after) / (1 - after));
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
            SPOOL_FOREACH (each, &replica->timelines)
                evaluation->is_out_of_memory |= !spool_push(
                    &lives, (struct time_range){ each->life.start_ns, each->life.end_ns });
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
    { "frontend_bound", check_frontend, NEEDS_REQUESTS, "process.cpu_pct",
      .remedies =
          REMEDIES({ VLLM, "Raise --api-server-count" },
                   { SGLANG, "Raise --tokenizer-worker-num", NULL, "tokenizer_worker_num" },
                   { MINDIE, "Raise tokenizerProcessNumber", NULL, "tokenizerProcessNumber" },
                   { ANY_ENGINE, "Spread tokenizing over more processes" }) },
    { "kv_transfer_slow", check_kv_transfer, NEEDS_REQUESTS,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Check the RoCE links and the connect timeouts between the nodes" },
          { VLLM, "A layer-wise connector in --kv-transfer-config sends while it prefills",
            "vllm_ascend_version !kv_connector~Layerwise" }) },
    { "prefix_cache_drop", check_prefix_cache, NEEDS_REQUESTS | NEEDS_STEPS,
      .explains = "prefill_stall queue_saturated",
      .remedies = REMEDIES({ ANY_ENGINE, "Route each conversation to one replica" },
                           { SGLANG, "Set --schedule-policy lpm", "!schedule_policy=lpm" }) },
    { "client_limited", check_client, NEEDS_REQUESTS,
      .remedies =
          REMEDIES({ ANY_ENGINE, "To measure the engine, run more clients, on another host" }) },
    { 0 },
};
