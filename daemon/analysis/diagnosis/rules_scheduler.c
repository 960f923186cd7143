/* Why requests wait: too many of them, too little KV cache, or the wrong replica. */
#include "analysis/diagnosis/rule.h"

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
    struct cost cost;
    double wait_ms, ttft_ms; /* medians */
    bool is_burst;           /* they came at once, and then it only drained */
};

/* Its requests are those from `first` to the cursor. */
static void measure_backlog(struct evaluation *evaluation, struct backlog *backlog,
                            struct spool_cursor *timelines, size_t first)
{
    size_t end = timelines->index, most = first + (end - first) * 3 / 4;
    int64_t length_ns = backlog->cost.end_ns - backlog->cost.start_ns;
    struct values waits = { 0 }, ttfts = { 0 };

    for (size_t i = first; i < end; i++) {
        const struct request_timeline *timeline = spool_at(timelines, i);

        values_add(&waits, timeline_wait_ms(timeline));
        values_add(&ttfts, elapsed_ms(timeline->life.start_ns, timeline->life.decode_ns));
        if (i == most)
            backlog->is_burst = timeline->life.start_ns - backlog->cost.start_ns < length_ns / 20;
    }
    backlog->wait_ms = evaluation_median(evaluation, &waits);
    backlog->ttft_ms = evaluation_median(evaluation, &ttfts);
}

/* Reads the one that begins at the cursor, and moves past it. False if it is short. */
static bool read_backlog(struct evaluation *evaluation, struct spool_cursor *timelines,
                         struct backlog *ret)
{
    const struct request_timeline *timeline = spool_peek(timelines);
    size_t first = timelines->index;

    *ret = (struct backlog){ 0 };
    do {
        cost_charge(&ret->cost, 0, timeline_wait_ms(timeline));
        cost_extend(&ret->cost, timeline->life.start_ns, timeline->life.prefill_ns);
        timeline = spool_at(timelines, ++timelines->index);
    } while (timeline && timeline->life.start_ns <= ret->cost.end_ns);
    if (ret->cost.requests < 10 || ret->cost.worst_ms < 100)
        return false;
    measure_backlog(evaluation, ret, timelines, first);
    return ret->wait_ms >= 100 && ret->wait_ms >= ret->ttft_ms / 2;
}

/* The cost of all long backlogs of one kind, with the medians of the worst. */
static struct backlog sum_backlogs(struct evaluation *evaluation, bool is_burst)
{
    struct backlog sum = { 0 };
    double worst_ms = 0;

    for (struct spool_cursor timelines = spool_open(&evaluation->replica->timelines);
         spool_peek(&timelines);) {
        struct backlog backlog;

        if (!read_backlog(evaluation, &timelines, &backlog) || backlog.is_burst != is_burst)
            continue;

        int64_t requests = sum.cost.requests + backlog.cost.requests;
        cost_merge(&sum.cost, backlog.cost);
        sum.cost.requests = requests;
        if (backlog.cost.queue_ms > worst_ms) {
            worst_ms = backlog.cost.queue_ms;
            sum.wait_ms = backlog.wait_ms;
            sum.ttft_ms = backlog.ttft_ms;
        }
    }
    return sum;
}

static const char *check_queue(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    struct backlog sum = sum_backlogs(evaluation, false);
    struct tally sizes = { 0 };

    /* Random arrivals leave short queues now and then in an engine that keeps up. */
    if (sum.cost.queue_ms <= 0.1 * replica->request_ms && sum.wait_ms < 1000)
        return CHECKED;
    VECTOR_FOREACH (step, &replica->steps)
        if (step->batch && step->waiting > 0)
            tally_add(&sizes, (double)batch_size(step->batch));
    report(evaluation, SEVERITY_WARNING, sum.cost,
           EVIDENCE({ "median_wait_ms", sum.wait_ms }, { "median_ttft_ms", sum.ttft_ms },
                    { "longest_wait_ms", sum.cost.worst_ms },
                    { "mean_batch_size", tally_mean(&sizes) },
                    { "batch_size_limit", size_limit(replica) }),
           "More requests came than the engine could take: %ld queued, for a median of %.0f ms.",
           (long)sum.cost.requests, sum.wait_ms);
    return CHECKED;
}

static const char *check_burst(struct evaluation *evaluation)
{
    struct backlog sum = sum_backlogs(evaluation, true);

    if (sum.cost.queue_ms > 0.25 * evaluation->replica->request_ms)
        report(
            evaluation, SEVERITY_INFO, sum.cost,
            EVIDENCE({ "median_wait_ms", sum.wait_ms }, { "longest_wait_ms", sum.cost.worst_ms }),
            "%ld requests arrived at once, and waited a median of %.0f ms for their turn.",
            (long)sum.cost.requests, sum.wait_ms);
    return CHECKED;
}

/* The waits in steps that had room for more requests, but no cache for them. */
static struct cost cost_of_full_cache(struct evaluation *evaluation, struct tally *usage)
{
    const struct replica *replica = evaluation->replica;
    double limit = size_limit(replica);

    VECTOR_FOREACH (step, &replica->steps) {
        const struct batch *batch = step->batch;

        if (!batch || !(batch->kv_usage >= KV_FULL_USAGE) || step->waiting == 0 ||
            (double)batch_size(batch) >= limit)
            continue;
        evaluation_lose(evaluation, step, (double)step_ns(step));
        tally_add(usage, batch->kv_usage);
    }
    return evaluation_cost(evaluation, PAID_IN_QUEUE);
}

static const char *check_kv_full(struct evaluation *evaluation)
{
    struct tally known = { 0 }, usage = { 0 };

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        tally_add(&known, step->batch ? step->batch->kv_usage : NAN);
    if (known.count == 0)
        return "the engine reported no KV-cache use";

    struct cost cost = cost_of_full_cache(evaluation, &usage);
    if (cost.lost_ms >= 5000)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "full_s", cost.lost_ms / 1000 }, { "mean_kv_usage", tally_mean(&usage) },
                        { "threshold", KV_FULL_USAGE }),
               "The KV cache was full for %.1f s, so requests waited while batches had room.",
               cost.lost_ms / 1000);
    return CHECKED;
}

static const char *check_preemption(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    struct cost cost = { 0 };
    int64_t last = -1;
    double preempted = 0, recomputed = 0;

    SPOOL_FOREACH (preemption, &replica->preemptions) {
        cost_charge(&cost, elapsed_ms(preemption->start_ns, preemption->end_ns), 0);
        cost_extend(&cost, preemption->start_ns, preemption->end_ns);
        recomputed += (double)preemption->recomputed_tokens;
        preempted += preemption->request != last;
        last = preemption->request;
    }

    double share = preempted / (double)replica->timelines.count;
    if (share < 0.01)
        return CHECKED;
    cost.requests = (int64_t)preempted;
    cost_merge(&cost, cost_of_full_cache(evaluation, &(struct tally){ 0 }));
    report(evaluation, share >= 0.1 ? SEVERITY_CRITICAL : SEVERITY_WARNING, cost,
           EVIDENCE({ "preempted_requests", preempted }, { "preempted_share", share },
                    { "threshold", 0.01 }, { "preemptions", (double)replica->preemptions.count },
                    { "recomputed_tokens", replica->chunks.count ? recomputed : NAN }),
           "The KV cache ran out, and %.0f of %zu requests were preempted.", preempted,
           replica->timelines.count);
    return CHECKED;
}

/* A replica's load, at times that never go back. */
static struct step_load load_at(struct spool_cursor *loads, int64_t time_ns)
{
    const struct step_load *load =
        spool_skip(loads, struct step_load, each, each->end_ns <= time_ns);

    return load && load->from_ns <= time_ns ? *load : (struct step_load){ 0 };
}

typedef VECTOR(struct spool_cursor) load_cursors;

/* Its load over the mean of its instance's replicas; 0 if it has no queue, or all have one. */
static double excess_load(const load_cursors *siblings, const struct step *own)
{
    struct tally loads = { 0 };
    bool has_room = false;

    VECTOR_FOREACH (sibling, siblings) {
        struct step_load load = load_at(sibling, own->begin_ns);

        tally_add(&loads, (double)load.running + load.waiting);
        has_room |= load.waiting == 0;
    }
    return has_room ? ratio((double)own->running + own->waiting, tally_mean(&loads)) : 0;
}

static const char *check_balance(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    int64_t next_look_ns = -TIME_MAX;
    AUTO_VECTOR load_cursors siblings = { 0 };
    struct tally excess = { 0 };
    double load = 0;

    if (!deployment_has_sibling(evaluation->deployment, replica))
        return "no instance has several replicas";
    VECTOR_FOREACH (other, &evaluation->deployment->replicas)
        if (replica_is_sibling(other, replica))
            evaluation->is_out_of_memory |= !vector_push(&siblings, spool_open(&other->loads));
    VECTOR_FOREACH (step, &replica->steps) {
        if (step->waiting == 0)
            continue;
        if (step->begin_ns >= next_look_ns) {
            load = excess_load(&siblings, step);
            next_look_ns = step->begin_ns + replica->busy_ns / SIBLING_LOOKS_MAX;
        }
        if (load >= 1.5) {
            evaluation_lose(evaluation, step, (double)step_ns(step));
            tally_add(&excess, load);
        }
    }

    struct cost cost = evaluation_cost(evaluation, PAID_IN_QUEUE);
    if (cost.lost_ms >= 10000)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "load_over_mean", tally_mean(&excess) }, { "threshold", 1.5 },
                        { "uneven_s", cost.lost_ms / 1000 }),
               "One of %ld replicas had %.1f times the mean load and a queue for %.0f s, while "
               "another had room.",
               (long)siblings.count, tally_mean(&excess), cost.lost_ms / 1000);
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
