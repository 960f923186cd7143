/* Why the scheduler kept requests waiting. */
#include "analysis/diagnosis/holds.h"
#include "analysis/diagnosis/rule.h"

#define CRITICAL_SHARE 0.1 /* of requests, preempted */
#define UNEVEN_LOAD 1.5
#define SIBLING_LOOKS_MAX 500

struct medians {
    double wait_ms, ttft_ms;
};

/* Of the requests that arrived while that cost was being paid. */
static struct medians medians_during(struct evaluation *evaluation, const struct cost *cost)
{
    struct values waits = { 0 }, ttfts = { 0 };

    TIMELINES_FOREACH (timeline, evaluation)
        if (timeline->life.start_ns >= cost->start_ns && timeline->life.start_ns <= cost->end_ns) {
            values_add(&waits, elapsed_ms(timeline->ready_ns, timeline->life.prefill_ns));
            values_add(&ttfts, elapsed_ms(timeline->life.start_ns, timeline->life.decode_ns));
        }
    return (struct medians){ evaluation_median(evaluation, &waits),
                             evaluation_median(evaluation, &ttfts) };
}

/* The steps whose batches left requests, or parts of prompts, out for the rule's cause. */
struct holds {
    double time_ms, variable_ms; /* the latter is the work beyond what any step has */
    struct tally sizes, usage;
};

/* More requests at once would share all the rest. A step that only prefills is one request's. */
static double variable_ns(const struct replica *replica, const struct step *step)
{
    if (step->batch->decode_size == 0)
        return (double)step_ns(step);
    return fmax((double)step_due_ns(step) - replica->fixed_step_ns, 0);
}

static struct holds sum_holds(const struct evaluation *evaluation, enum cause cause)
{
    struct holds holds = { 0 };

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->batch && step->hold == cause) {
            holds.time_ms += ms((double)step_ns(step));
            holds.variable_ms += ms(variable_ns(evaluation->replica, step));
            tally_add(&holds.sizes, (double)batch_size(step->batch));
            tally_add(&holds.usage, step->batch->kv_usage);
        }
    return holds;
}

/* With more room they would have run beside the others, and shared only the steps' fixed part. */
static struct cost net_of_larger_batches(struct cost cost, const struct holds *holds)
{
    double saved = 1 - fmax(ratio(holds->variable_ms, holds->time_ms), 0);

    cost.queue_ms *= saved;
    return cost;
}

/* Where prompts come faster than they are computed, requests that got in wait for them too. */
static double crowding_ms(const struct evaluation *evaluation)
{
    const struct ledger *ledger = &evaluation->stretch->entries.ledger;

    return ledger_is_crowded(ledger) ? ms(ledger->ttft.time_ns[CAUSE_PREFILL_STALL] +
                                          ledger->decode.time_ns[CAUSE_PREFILL_STALL])
                                     : 0;
}

static const char *check_queue(struct evaluation *evaluation)
{
    struct cost cost = evaluation_entry(evaluation), queue = cost;

    if (!evaluation_is_large(evaluation, &cost))
        return CHECKED;

    struct medians medians = medians_during(evaluation, &cost);
    struct holds holds = sum_holds(evaluation, CAUSE_QUEUED);
    cost = net_of_larger_batches(cost, &holds);
    cost.running_ms += crowding_ms(evaluation);
    report(
        evaluation, SEVERITY_WARNING, cost,
        EVIDENCE({ "median_wait_ms", medians.wait_ms }, { "median_ttft_ms", medians.ttft_ms },
                 { "longest_wait_ms", queue.worst_ms },
                 { "mean_batch_size", tally_mean(&holds.sizes) },
                 { "batch_size_limit", replica_limit(evaluation->replica, sequence_limits).value }),
        "More requests came than the engine could take: %ld queued, for a mean of %.0f ms.",
        (long)queue.requests, cost_mean_ms(&queue));
    return CHECKED;
}

static double prompts_share_of_time(const struct replica *replica)
{
    const struct step *first = replica->steps.items, *last = first + replica->steps.count - 1;
    double prompts_ns = 0;

    VECTOR_FOREACH (step, &replica->steps)
        prompts_ns += (double)step_stalling_ns(step);
    return prompts_ns > 0 ? ratio(prompts_ns, (double)(last->end_ns - first->from_ns)) : 0;
}

/*
 * Whoever is decoding stands still while the prompts of a burst are computed. Spread evenly, they
 * would still meet as much of the decoding as prompts take of the time.
 */
static struct cost cost_of_burst_prompts(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    const struct step *step = replica->steps.items, *end = step + replica->steps.count;
    struct time_range queue = { 0 };

    TIMELINES_FOREACH (timeline, evaluation)
        if (came_in_burst(&queue, &timeline->life))
            for (; step < end && step->end_ns <= timeline->life.decode_ns; step++)
                if (step->batch && step->batch->start_ns >= timeline->life.prefill_ns)
                    evaluation_lose(evaluation, step, (double)step_stalling_ns(step));

    struct cost cost = evaluation_cost(evaluation, PAID_IN_DECODE);
    cost.remaining_ms = cost.running_ms * prompts_share_of_time(replica);
    return cost;
}

static const char *check_burst(struct evaluation *evaluation)
{
    struct cost wait = evaluation->stretch->entries.burst, cost = wait;

    if (!evaluation_is_large(evaluation, &cost))
        return CHECKED;
    cost_merge(&cost, cost_of_burst_prompts(evaluation));
    report(evaluation, SEVERITY_INFO, cost,
           EVIDENCE({ "median_wait_ms", medians_during(evaluation, &wait).wait_ms },
                    { "longest_wait_ms", wait.worst_ms }),
           "%ld requests arrived at once, and waited a mean of %.0f ms for their turn.",
           (long)wait.requests, cost_mean_ms(&wait));
    return CHECKED;
}

/* Where prefill has steps of its own, decoding stands still for each that the budget adds. */
static struct cost cost_of_added_steps(struct evaluation *evaluation)
{
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->batch && step->batch->decode_size == 0 && step->hold == CAUSE_TOKEN_BUDGET)
            evaluation_lose(evaluation, step,
                            (double)(step_due_ns(step) - step_stalling_ns(step) +
                                     step_lost_ns(step, LOSS_HOST)));
    return evaluation_cost(evaluation, PAID_IN_DECODE);
}

static const char *check_budget(struct evaluation *evaluation)
{
    struct limit budget = replica_limit(evaluation->replica, token_budgets);
    struct cost waits = evaluation_entry(evaluation), cost = waits;

    cost_merge(&cost, cost_of_added_steps(evaluation));
    if (!budget.setting && cost.requests == 0)
        return "the engine stated no token budget";
    if (!evaluation_is_large(evaluation, &cost))
        return CHECKED;

    double steps = (double)sum_holds(evaluation, CAUSE_TOKEN_BUDGET).sizes.count;
    const struct evidence *evidence = EVIDENCE(
        { "setting", .json = json_pack("s?", budget.setting ? budget.setting->name : NULL) },
        { "budget_tokens", budget.value }, { "full_steps", steps },
        { "ttft_share", evaluation_ttft_share(evaluation, &cost) });
    if (budget.setting)
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "%.0f steps were full at %s %.0f, which added a mean of %.0f ms to the TTFT of %ld "
               "requests.",
               steps, budget.setting->flag, budget.value, cost_mean_ms(&waits),
               (long)waits.requests);
    else
        report(evaluation, SEVERITY_WARNING, cost, evidence,
               "%.0f steps had no room for more tokens, which added a mean of %.0f ms to the TTFT "
               "of %ld requests.",
               steps, cost_mean_ms(&waits), (long)waits.requests);
    return CHECKED;
}

static const char *check_kv_full(struct evaluation *evaluation)
{
    struct holds holds = sum_holds(evaluation, CAUSE_KV_FULL);
    struct cost cost = net_of_larger_batches(evaluation_entry(evaluation), &holds);
    bool has_usage = cost.requests > 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        has_usage |= step->batch && !isnan(step->batch->kv_usage);
    report(
        evaluation, SEVERITY_WARNING, cost,
        EVIDENCE({ "full_s", holds.time_ms / 1000 }, { "mean_kv_usage", tally_mean(&holds.usage) }),
        "The KV cache was full for %.1f s, so requests waited while batches had room.",
        holds.time_ms / 1000);
    return has_usage ? CHECKED : "the engine reported no KV-cache use";
}

static const char *check_preemption(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    struct spool_cursor all = spool_open(&replica->preemptions);
    struct cost cost = evaluation_entry(evaluation);
    double preempted = 0, preemptions = 0, recomputed = 0;

    if (replica->preemptions.count == 0)
        return CHECKED;
    TIMELINES_FOREACH (timeline, evaluation) {
        const struct preemption *each;

        preempted += timeline->is_preempted;
        for (all.index = timeline->first_preemption;
             timeline->is_preempted && (each = spool_next(&all)) &&
             each->request == timeline->request;
             preemptions++) {
            cost_extend(&cost, each->start_ns, each->end_ns);
            recomputed += (double)each->recomputed_tokens;
        }
    }
    if (preempted == 0)
        return CHECKED;

    double requests = evaluation->stretch->entries.requests;
    struct holds holds = sum_holds(evaluation, CAUSE_KV_FULL);

    cost.requests = (int64_t)preempted;
    cost_merge(&cost,
               net_of_larger_batches(evaluation->stretch->entries.of[CAUSE_KV_FULL], &holds));
    report(evaluation,
           preempted >= CRITICAL_SHARE * requests ? SEVERITY_CRITICAL : SEVERITY_WARNING, cost,
           EVIDENCE({ "preempted_requests", preempted },
                    { "preempted_share", preempted / requests }, { "preemptions", preemptions },
                    { "recomputed_tokens", replica->chunks.count ? recomputed : NAN }),
           "The KV cache ran out, and %.0f of %.0f requests were preempted.", preempted, requests);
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
        if (load >= UNEVEN_LOAD) {
            evaluation_lose(evaluation, step, (double)step_ns(step));
            tally_add(&excess, load);
        }
    }

    struct cost cost = evaluation_cost(evaluation, PAID_IN_QUEUE);
    report(evaluation, SEVERITY_WARNING, cost,
           EVIDENCE({ "load_over_mean", tally_mean(&excess) }, { "uneven_s", cost.lost_ms / 1000 }),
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
    { "queue_saturated", check_queue, NEEDS_REQUESTS, .bar = BAR_WAIT, .cause = CAUSE_QUEUED,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Add replicas, or send less" },
          { VLLM, "If batches are at their limit, raise --max-num-seqs", NULL, "max_num_seqs" },
          { SGLANG, "If batches are at their limit, raise --max-running-requests", NULL,
            "max_running_requests" },
          { MINDIE, "If batches are at their limit, raise maxBatchSize", NULL, "maxBatchSize" }) },
    { "arrival_burst", check_burst, NEEDS_REQUESTS, .bar = BAR_WAIT, .explains = "prefill_stall",
      .remedies = REMEDIES({ ANY_ENGINE, "TTFT measures this burst more than the engine: give the "
                                         "load test a request rate or a limit on concurrency" }) },
    { "token_budget_full", check_budget, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_WAIT,
      .cause = CAUSE_TOKEN_BUDGET, .explains = "queue_saturated prefill_stall",
      .remedies = REMEDIES(
          { ANY_ENGINE, "Raise --max-num-batched-tokens", "max_num_batched_tokens",
            "max_num_batched_tokens" },
          { SGLANG, "Raise --chunked-prefill-size", "!chunked_prefill_size=-1",
            "chunked_prefill_size" },
          { SGLANG, "Keep --max-prefill-tokens at least as large", "!chunked_prefill_size=-1",
            "max_prefill_tokens" },
          { SGLANG, "Raise --max-prefill-tokens", "chunked_prefill_size=-1", "max_prefill_tokens" },
          { MINDIE, "Raise maxPrefillTokens", NULL, "maxPrefillTokens" },
          { ANY_ENGINE,
            "A larger budget takes fewer steps for a prompt, and makes those longer" }) },
    { "kv_preemption", check_preemption, NEEDS_REQUESTS, .bar = BAR_PAUSE, .cause = CAUSE_PREEMPTED,
      .explains = "kv_full queue_saturated arrival_burst prefill_stall",
      .remedies = REMEDIES(
          MORE_KV_CACHE, { VLLM, "To admit fewer, raise --watermark", "watermark", "watermark" },
          { VLLM, "To admit fewer, lower --max-num-seqs", "!watermark", "max_num_seqs" },
          { SGLANG, "To admit fewer, raise --schedule-conservativeness", NULL,
            "schedule_conservativeness" }) },
    { "kv_full", check_kv_full, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_WAIT,
      .cause = CAUSE_KV_FULL, .explains = "queue_saturated arrival_burst",
      .remedies = REMEDIES(MORE_KV_CACHE) },
    { "pickup_slow", check_wait, NEEDS_REQUESTS, .bar = BAR_WAIT, .cause = CAUSE_PICKUP,
      .remedies = REMEDIES(
          { ANY_ENGINE,
            "A new request waits for the step in flight, so shorter steps let it in sooner" },
          { VLLM, "Lower --num-scheduler-steps", "num_scheduler_steps !num_scheduler_steps=1",
            "num_scheduler_steps" }) },
    { "adapter_wait", check_wait, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_OVERHEAD,
      .cause = CAUSE_ADAPTER,
      .remedies = REMEDIES({ VLLM, "Raise --max-loras", NULL, "max_loras" },
                           { SGLANG, "Raise --max-loras-per-batch", NULL, "max_loras_per_batch" },
                           { ANY_ENGINE, "Route each adapter's requests to one replica" }) },
    { "grammar_wait", check_wait, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_OVERHEAD,
      .cause = CAUSE_GRAMMAR,
      .remedies = REMEDIES(
          { ANY_ENGINE, "Reuse schemas, so that each is compiled once, or make them simpler" }) },
    { "scheduler_policy", check_wait, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_WAIT,
      .cause = CAUSE_POLICY,
      .remedies =
          REMEDIES({ ANY_ENGINE,
                     "Look for a setting that delays prefills, or limits how many run at once" }) },
    { "dp_imbalance", check_balance, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_WAIT,
      .explains = "queue_saturated kv_full token_budget_full",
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
