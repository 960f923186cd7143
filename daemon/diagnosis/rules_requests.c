/* What happens to requests before the scheduler has them, and what their sender does. */
#include "diagnosis/rule.h"

#define TTFT_SHARE 0.2
#define CACHE_BLOCKS 20
#define CACHE_BLOCK_REQUESTS_MIN 5

static double ttft_ms(const struct stay *stay)
{
    return elapsed_ms(stay->life.start_ns, stay->life.decode_ns);
}

static double span_ms(const struct actor *actor, enum activity activity)
{
    double sum = 0;

    VECTOR_FOREACH (span, &actor->spans[activity])
        sum += elapsed_ms(span->start_ns, span->end_ns);
    return actor->spans[activity].count ? sum : NAN;
}

/* False if its CPU was not sampled. */
static bool check_front(struct inquiry *inquiry, const struct actor *front, bool *ret_is_bound)
{
    struct dial dial = gauges_dial(inquiry->scene->gauges, "process.cpu_pct", front->node,
                                   COUNT_UNKNOWN, front->pid);
    struct tally cpu = { 0 }, ttfts = { 0 };
    struct toll toll = { 0 };

    VECTOR_FOREACH (each, &inquiry->replica->stays) {
        const struct stay *stay = *each;
        double percent = dial_rate(&dial, stay->life.start_ns);

        if (!stay->has_handover || !(percent >= 90))
            continue;
        toll_charge(&toll, 0, elapsed_ms(stay->life.start_ns, stay->handed_ns));
        toll_extend(&toll, stay->life.start_ns, stay->handed_ns);
        tally_add(&cpu, percent);
        tally_add(&ttfts, ttft_ms(stay));
    }

    double share = ratio(toll.queue_ms, ttfts.sum);
    *ret_is_bound = toll.requests >= 10 && share >= TTFT_SHARE;
    if (*ret_is_bound)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "pid", front->pid }, NODE_CLUE(front->node_name),
                     { "cpu_pct", tally_mean(&cpu) }, { "ttft_share", share },
                     { "threshold", TTFT_SHARE },
                     { "mean_tokenize_ms", toll.queue_ms / (double)toll.requests },
                     { "detokenize_ms", span_ms(front, ACTIVITY_DETOKENIZE) }),
               "The API server used %.0f %% of a core, and %.0f %% of TTFT passed before requests "
               "reached the engine.",
               tally_mean(&cpu), 100 * share);
    return dial.gauge;
}

static const char *check_frontend(struct inquiry *inquiry)
{
    bool has_handovers = false, has_cpu = false, is_bound = false;

    VECTOR_FOREACH (stay, &inquiry->replica->stays)
        has_handovers |= (*stay)->has_handover;
    if (!has_handovers)
        return "the engine reported no tokenize spans";
    VECTOR_FOREACH (actor, &inquiry->replica->actors)
        if ((*actor)->is_front && !is_bound)
            has_cpu |= check_front(inquiry, *actor, &is_bound);
    return has_cpu ? CHECKED : "the API server's CPU was not sampled";
}

static const char *check_kv_transfer(struct inquiry *inquiry)
{
    struct tally ttfts = { 0 };
    struct toll toll = { 0 };

    VECTOR_FOREACH (each, &inquiry->replica->stays) {
        const struct stay *stay = *each;

        if (stay->remote_kv_ns <= 0)
            continue;
        toll_charge(&toll, 0, elapsed_ms(stay->handed_ns, stay->ready_ns));
        toll_extend(&toll, stay->handed_ns, stay->ready_ns);
        tally_add(&ttfts, ttft_ms(stay));
    }
    if (ttfts.count == 0)
        return "no request waited for another node's KV cache";

    double share = ratio(toll.queue_ms, ttfts.sum), mean_ms = toll.queue_ms / (double)ttfts.count;
    /* A decode node's TTFT is little but the transfer, so a quick one is no finding. */
    if (share >= TTFT_SHARE && mean_ms >= 50)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "mean_transfer_ms", mean_ms }, { "longest_transfer_ms", toll.worst_ms },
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
    size_t size = MAX(replica->stays.count / CACHE_BLOCKS + 1, CACHE_BLOCK_REQUESTS_MIN), count = 0;
    struct cache_mark sum = { 0 };

    VECTOR_FOREACH (stay, &replica->stays) {
        const struct request *request = (*stay)->request;

        if (request->cached_tokens < 0 || request->input_tokens <= 0)
            continue;
        sum.time_ns = (*stay)->life.start_ns;
        if ((size_t)sum.requests % size == 0)
            marks[count++] = sum;
        sum.requests++;
        sum.input_tokens += request->input_tokens;
        sum.cached_tokens += MIN(request->cached_tokens, request->input_tokens);
    }
    marks[count] = sum;
    return count;
}

static double hit_rate(const struct cache_mark *from, const struct cache_mark *to)
{
    return ratio(to->cached_tokens - from->cached_tokens, to->input_tokens - from->input_tokens);
}

static const char *check_prefix_cache(struct inquiry *inquiry)
{
    struct cache_mark marks[CACHE_BLOCKS + 1];
    const struct cache_mark *end = marks + mark_blocks(inquiry->replica, marks), *from = NULL,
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
    VECTOR_FOREACH (slot, &inquiry->replica->slots)
        if (slot->end_ns > from->time_ns && slot->begin_ns <= to->time_ns)
            inquiry_lose(inquiry, slot, (double)slot->prefill_ns * (before - after) / (1 - after));
    report(inquiry, SEVERITY_WARNING, inquiry_toll(inquiry, PAID_BY_ALL),
           CLUES({ "hit_rate_before", before }, { "hit_rate", after }, { "threshold", 0.2 },
                 { "extra_tokens", round(most_tokens) }),
           "The prefix cache's share of input tokens fell from %.0f %% to %.0f %%.", 100 * before,
           100 * after);
    return CHECKED;
}

/* Where requests pass from one instance to another, a client waits while any of them works. */
static bool shares_clients(const struct inquiry *inquiry, const struct replica *other)
{
    return inquiry->scene->legs.count > 0 || replica_is_sibling(other, inquiry->replica);
}

static bool is_first_for_clients(const struct inquiry *inquiry)
{
    const struct replica *first = inquiry->scene->replicas.items;

    if (inquiry->scene->legs.count == 0)
        return inquiry_is_first_of_instance(inquiry);
    while (first->stays.count == 0)
        first++;
    return first == inquiry->replica;
}

/* It adds no latency, so it costs nothing: it is the throughput that misleads. */
static const char *check_client(struct inquiry *inquiry)
{
    AUTO_VECTOR stretches lives = { 0 };
    struct toll toll = { 0 };
    double idle_ms = 0;

    if (!is_first_for_clients(inquiry))
        return CHECKED;
    VECTOR_FOREACH (replica, &inquiry->scene->replicas)
        for (size_t i = 0; shares_clients(inquiry, replica) && i < replica->stays.count; i++) {
            const struct life *life = &replica->stays.items[i]->life;

            inquiry->is_out_of_memory |=
                !vector_push(&lives, (struct stretch){ life->start_ns, life->end_ns });
        }
    vector_sort(&lives, stretch_compare);
    VECTOR_FOREACH (life, &lives) {
        idle_ms += toll.has_range ? fmax(elapsed_ms(toll.end_ns, life->start_ns), 0) : 0;
        toll_extend(&toll, life->start_ns, life->end_ns);
    }

    double share = ratio(idle_ms, elapsed_ms(toll.start_ns, toll.end_ns));
    if (lives.count < 10)
        return "there are too few requests";
    if (share >= 0.2)
        report(inquiry, SEVERITY_INFO, toll,
               CLUES({ "idle_ms", idle_ms }, { "idle_share", share }, { "threshold", 0.2 }),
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
