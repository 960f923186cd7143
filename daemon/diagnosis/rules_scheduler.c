/* Why requests wait: too many of them, too little KV cache, or the wrong replica. */
#include "diagnosis/rule.h"

#define KV_FULL_USAGE 0.9
#define SIBLING_LOOKS_MAX 500

/* NAN if the engine did not state it. */
static double size_limit(const struct replica *replica)
{
    const char *text = replica_setting(replica, "max_num_seqs")
                           ?: replica_setting(replica, "max_running_requests")
                           ?: replica_setting(replica, "maxBatchSize");

    return text ? strtod(text, NULL) : NAN;
}

/* Requests that arrived while the queue was never empty. */
struct backlog {
    struct toll toll;
    double wait_ms, ttft_ms; /* medians */
    bool is_burst;           /* they came at once, and then it only drained */
};

/* Reads the one that begins at stay `*index`, and moves past it. */
static struct backlog read_backlog(struct inquiry *inquiry, size_t *index)
{
    const struct replica *replica = inquiry->replica;
    struct stay *const *stays = replica->stays.items;
    struct values waits = { 0 }, ttfts = { 0 };
    struct backlog backlog = { 0 };
    size_t first = *index;

    do {
        const struct stay *stay = stays[(*index)++];

        toll_charge(&backlog.toll, 0, stay_wait_ms(stay));
        toll_extend(&backlog.toll, stay->life.start_ns, stay->life.prefill_ns);
        values_add(&waits, stay_wait_ms(stay));
        values_add(&ttfts, elapsed_ms(stay->life.start_ns, stay->life.decode_ns));
    } while (*index < replica->stays.count && stays[*index]->life.start_ns <= backlog.toll.end_ns);

    int64_t arrivals_ns =
        stays[first + (*index - first) * 3 / 4]->life.start_ns - backlog.toll.start_ns;
    backlog.is_burst = arrivals_ns < (backlog.toll.end_ns - backlog.toll.start_ns) / 20;
    backlog.wait_ms = inquiry_median(inquiry, &waits);
    backlog.ttft_ms = inquiry_median(inquiry, &ttfts);
    return backlog;
}

/* The toll of all long backlogs of one kind, with the medians of the worst. */
static struct backlog sum_backlogs(struct inquiry *inquiry, bool is_burst)
{
    struct backlog sum = { 0 };
    double worst_ms = 0;

    for (size_t index = 0; index < inquiry->replica->stays.count;) {
        struct backlog backlog = read_backlog(inquiry, &index);
        int64_t requests = sum.toll.requests + backlog.toll.requests;

        if (backlog.is_burst != is_burst || backlog.toll.requests < 10 || backlog.wait_ms < 100 ||
            backlog.wait_ms < backlog.ttft_ms / 2)
            continue;
        toll_merge(&sum.toll, backlog.toll);
        sum.toll.requests = requests;
        if (backlog.toll.queue_ms > worst_ms) {
            worst_ms = backlog.toll.queue_ms;
            sum.wait_ms = backlog.wait_ms;
            sum.ttft_ms = backlog.ttft_ms;
        }
    }
    return sum;
}

static const char *check_queue(struct inquiry *inquiry)
{
    const struct replica *replica = inquiry->replica;
    struct backlog sum = sum_backlogs(inquiry, false);
    struct tally sizes = { 0 };

    /* Random arrivals leave short queues now and then in an engine that keeps up. */
    if (sum.toll.queue_ms <= 0.1 * replica->request_ms && sum.wait_ms < 1000)
        return CHECKED;
    VECTOR_FOREACH (slot, &replica->slots)
        if (slot->batch && slot->waiting > 0)
            tally_add(&sizes, (double)batch_size(slot->batch));
    report(inquiry, SEVERITY_WARNING, sum.toll,
           CLUES({ "median_wait_ms", sum.wait_ms }, { "median_ttft_ms", sum.ttft_ms },
                 { "longest_wait_ms", sum.toll.worst_ms },
                 { "mean_batch_size", tally_mean(&sizes) },
                 { "batch_size_limit", size_limit(replica) }),
           "More requests came than the engine could take: %ld queued, for a median of %.0f ms.",
           (long)sum.toll.requests, sum.wait_ms);
    return CHECKED;
}

static const char *check_burst(struct inquiry *inquiry)
{
    struct backlog sum = sum_backlogs(inquiry, true);

    if (sum.toll.queue_ms > 0.25 * inquiry->replica->request_ms)
        report(inquiry, SEVERITY_INFO, sum.toll,
               CLUES({ "median_wait_ms", sum.wait_ms }, { "longest_wait_ms", sum.toll.worst_ms }),
               "%ld requests arrived at once, and waited a median of %.0f ms for their turn.",
               (long)sum.toll.requests, sum.wait_ms);
    return CHECKED;
}

/* The waits in steps that had room for more requests, but no cache for them. */
static struct toll toll_of_full_cache(struct inquiry *inquiry, struct tally *usage)
{
    const struct replica *replica = inquiry->replica;
    double limit = size_limit(replica);

    VECTOR_FOREACH (slot, &replica->slots) {
        const struct batch *batch = slot->batch;

        if (!batch || !(batch->kv_usage >= KV_FULL_USAGE) || slot->waiting == 0 ||
            (double)batch_size(batch) >= limit)
            continue;
        inquiry_lose(inquiry, slot, (double)slot_ns(slot));
        tally_add(usage, batch->kv_usage);
    }
    return inquiry_toll(inquiry, PAID_IN_QUEUE);
}

static const char *check_kv_full(struct inquiry *inquiry)
{
    struct tally known = { 0 }, usage = { 0 };

    VECTOR_FOREACH (slot, &inquiry->replica->slots)
        tally_add(&known, slot->batch ? slot->batch->kv_usage : NAN);
    if (known.count == 0)
        return "the engine reported no KV-cache use";

    struct toll toll = toll_of_full_cache(inquiry, &usage);
    if (toll.lost_ms >= 5000)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "full_s", toll.lost_ms / 1000 }, { "mean_kv_usage", tally_mean(&usage) },
                     { "threshold", KV_FULL_USAGE }),
               "The KV cache was full for %.1f s, so requests waited while batches had room.",
               toll.lost_ms / 1000);
    return CHECKED;
}

static const char *check_preemption(struct inquiry *inquiry)
{
    const struct replica *replica = inquiry->replica;
    struct toll toll = { 0 };
    const struct stay *last = NULL;
    double preempted = 0, recomputed = 0;

    VECTOR_FOREACH (eviction, &replica->evictions) {
        toll_charge(&toll, elapsed_ms(eviction->start_ns, eviction->end_ns), 0);
        toll_extend(&toll, eviction->start_ns, eviction->end_ns);
        recomputed += (double)eviction->recomputed_tokens;
        preempted += eviction->stay != last;
        last = eviction->stay;
    }

    double share = preempted / (double)replica->stays.count;
    if (share < 0.01)
        return CHECKED;
    toll.requests = (int64_t)preempted;
    toll_merge(&toll, toll_of_full_cache(inquiry, &(struct tally){ 0 }));
    report(inquiry, share >= 0.1 ? SEVERITY_CRITICAL : SEVERITY_WARNING, toll,
           CLUES({ "preempted_requests", preempted }, { "preempted_share", share },
                 { "threshold", 0.01 }, { "preemptions", (double)replica->evictions.count },
                 { "recomputed_tokens", replica->chunks.count ? recomputed : NAN }),
           "The KV cache ran out, and %.0f of %zu requests were preempted.", preempted,
           replica->stays.count);
    return CHECKED;
}

static const struct slot *slot_at(const struct replica *replica, int64_t time_ns)
{
    static const struct slot idle;
    uint32_t index = replica_slot_at(replica, time_ns);

    return index < replica->slots.count && replica->slots.items[index].from_ns <= time_ns
               ? &replica->slots.items[index]
               : &idle;
}

/* Its load over the mean of its instance's replicas; 0 if it has no queue, or all have one. */
static double excess_load(const struct inquiry *inquiry, const struct slot *own)
{
    struct tally loads = { 0 };
    bool has_room = false;

    VECTOR_FOREACH (other, &inquiry->scene->replicas) {
        if (!replica_is_sibling(other, inquiry->replica))
            continue;

        const struct slot *slot = slot_at(other, own->begin_ns);
        tally_add(&loads, (double)slot->running + slot->waiting);
        has_room |= slot->waiting == 0;
    }
    return has_room ? ratio((double)own->running + own->waiting, tally_mean(&loads)) : 0;
}

static const char *check_balance(struct inquiry *inquiry)
{
    const struct replica *replica = inquiry->replica;
    int64_t next_look_ns = -TIME_MAX, siblings = 0;
    struct tally excess = { 0 };
    double load = 0;

    VECTOR_FOREACH (other, &inquiry->scene->replicas)
        siblings += replica_is_sibling(other, replica);
    if (siblings < 2)
        return "no instance has several replicas";
    VECTOR_FOREACH (slot, &replica->slots) {
        if (slot->waiting == 0)
            continue;
        if (slot->begin_ns >= next_look_ns) {
            load = excess_load(inquiry, slot);
            next_look_ns = slot->begin_ns + replica->busy_ns / SIBLING_LOOKS_MAX;
        }
        if (load >= 1.5) {
            inquiry_lose(inquiry, slot, (double)slot_ns(slot));
            tally_add(&excess, load);
        }
    }

    struct toll toll = inquiry_toll(inquiry, PAID_IN_QUEUE);
    if (toll.lost_ms >= 10000)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "load_over_mean", tally_mean(&excess) }, { "threshold", 1.5 },
                     { "uneven_s", toll.lost_ms / 1000 }),
               "One of %ld replicas had %.1f times the mean load and a queue for %.0f s, while "
               "another had room.",
               (long)siblings, tally_mean(&excess), toll.lost_ms / 1000);
    return CHECKED;
}

// clang-format off
#define MORE_KV_CACHE \
    { VLLM, "Raise --gpu-memory-utilization", "!kv_cache_memory_bytes", \
      "gpu_memory_utilization" }, \
    { VLLM, "Raise --kv-cache-memory-bytes", "kv_cache_memory_bytes", "kv_cache_memory_bytes" }, \
    { SGLANG, "Raise --mem-fraction-static", NULL, "mem_fraction_static" }, \
    { MINDIE, "Raise npuMemSize", NULL, "npuMemSize" }, \
    { ANY_ENGINE, "More cards leave more room for the KV cache" }
// clang-format on

const struct rule scheduler_rules[] = {
    { "queue_saturated", check_queue, NEEDS_REQUESTS,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Add replicas, or send less" },
          { VLLM, "If batches are at their limit, raise --max-num-seqs", NULL, "max_num_seqs" },
          { SGLANG, "If batches are at their limit, raise --max-running-requests", NULL,
            "max_running_requests" },
          { MINDIE, "If batches are at their limit, raise maxBatchSize", NULL, "maxBatchSize" }) },
    { "arrival_burst", check_burst, NEEDS_REQUESTS,
      .remedies = REMEDIES({ ANY_ENGINE, "TTFT measures this burst more than the engine: give the "
                                         "load test a request rate or a limit on concurrency" }) },
    { "kv_preemption", check_preemption, NEEDS_REQUESTS,
      .explains = "kv_full queue_saturated arrival_burst prefill_stall",
      .remedies = REMEDIES(
          MORE_KV_CACHE, { VLLM, "To admit fewer, raise --watermark", "watermark", "watermark" },
          { VLLM, "To admit fewer, lower --max-num-seqs", "!watermark", "max_num_seqs" },
          { SGLANG, "To admit fewer, raise --schedule-conservativeness", NULL,
            "schedule_conservativeness" }) },
    { "kv_full", check_kv_full, NEEDS_REQUESTS | NEEDS_STEPS,
      .explains = "queue_saturated arrival_burst", .remedies = REMEDIES(MORE_KV_CACHE) },
    { "dp_imbalance", check_balance, NEEDS_REQUESTS | NEEDS_STEPS,
      .explains = "queue_saturated kv_full",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Check how the router spreads requests" },
          { SGLANG, "Set --load-balance-method total_tokens", "!load_balance_method=total_tokens" },
          { VLLM, "Set VLLM_ASCEND_BALANCE_SCHEDULING=1",
            "vllm_ascend_version~0.1[3-9]. !VLLM_ASCEND_BALANCE_SCHEDULING=1" },
          { VLLM, "Set enable_balance_scheduling in --additional-config", /* deprecated in 0.33 */
            "vllm_ascend_version~0.2[0-9]. "
            "!additional_config~enable_balance_scheduling\":?true" }) },
    { 0 },
};
