/* Steps that took longer than steps like them, or did work that nobody wanted. */
#include <inttypes.h>

#include "analysis/diagnosis/rule.h"
#include "base/text.h"

#define LONG_PROMPT_FACTOR 8
#define JUMP_STEPS 20
#define EAGER_FACTOR 1.25
#define COLD_STEPS 20
#define NO_DECODING "no request was decoding"

struct prompt {
    request_key request;
    int64_t tokens; /* INT64_MIN if there is none */
};

/* The step of the cursor's chunk, which it moves past. NULL after the stretch's last. */
static const struct step *next_chunk(const struct replica *replica, struct spool_cursor *chunks,
                                     const struct chunk **ret)
{
    *ret = spool_next(chunks);
    return *ret && (*ret)->step - replica->skipped_steps < replica->steps.count
               ? &replica->steps.items[(*ret)->step - replica->skipped_steps]
               : NULL;
}

static void open_chunks(const struct replica *replica, struct spool_cursor *chunks)
{
    *chunks = spool_open(&replica->chunks);
    chunks->index =
        spool_count_before(&replica->chunks, chunk, chunk->step < replica->skipped_steps);
}

/* Of that one and those that were prefilled in the steps that lost time so far. */
static struct prompt longest_prompt(const struct evaluation *evaluation, struct prompt longest)
{
    const struct replica *replica = evaluation->replica;
    struct spool_cursor chunks;
    const struct chunk *chunk;

    open_chunks(replica, &chunks);
    for (const struct step *step; (step = next_chunk(replica, &chunks, &chunk));)
        if (evaluation->lost_ns[step - replica->steps.items] > 0 &&
            chunk->input_tokens > longest.tokens)
            longest = (struct prompt){ chunk->request, chunk->input_tokens };
    return longest;
}

/* Marks the prefills in long token gaps. Where prefill has its own steps, a gap has several. */
static void lose_token_gaps(struct evaluation *evaluation, double limit_ns)
{
    const struct step *first = evaluation->replica->steps.items;
    double gap_ns = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        gap_ns += (double)step_work_ns(step);
        if (step->batch && step->batch->decode_size == 0 && step[1].from_ns == step->end_ns)
            continue;
        for (; first <= step; first++)
            if (gap_ns >= limit_ns)
                evaluation_lose(evaluation, first, (double)step_stalling_ns(first));
        gap_ns = 0;
    }
}

/* Every prompt must be prefilled some time. Only an outsized one is to blame for a queue. */
static void lose_long_prompts(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    struct values lengths = { 0 };
    struct spool_cursor chunks;
    const struct chunk *chunk;

    TIMELINES_FOREACH (timeline, evaluation)
        values_add(&lengths, count_or_nan(timeline->input_tokens));

    double long_tokens = LONG_PROMPT_FACTOR * evaluation_median(evaluation, &lengths);
    open_chunks(replica, &chunks);
    for (const struct step *step; (step = next_chunk(replica, &chunks, &chunk));)
        if (chunk->input_tokens >= long_tokens)
            evaluation_lose(evaluation, step,
                            (double)step_stalling_ns(step) *
                                ratio(chunk->tokens, step->batch->prefill_tokens));
}

/* Then it is no prompt's fault, and explains no queue: the load is like that. */
static const char *check_prompt_load(struct evaluation *evaluation)
{
    const struct ledger *ledger = &evaluation->stretch->entries.ledger;

    if (ledger_side_ns(&ledger->decode) == 0)
        return NO_DECODING;
    if (!ledger_is_crowded(ledger))
        return CHECKED;
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->batch)
            evaluation_lose(evaluation, step, (double)step_stalling_ns(step));

    struct cost cost = evaluation_cost(evaluation, PAID_IN_DECODE);
    report(
        evaluation, SEVERITY_INFO, cost, EVIDENCE({ "decode_share", ledger_prompts_share(ledger) }),
        "%.0f %% of the time between tokens went to other requests' prompts, though none of them "
        "stood out.",
        100 * ledger_prompts_share(ledger));
    return CHECKED;
}

static const char *check_prefill_stall(struct evaluation *evaluation)
{
    struct values steps = { 0 };

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step->batch && step->batch->decode_size > 0)
            values_add(&steps, (double)step_work_ns(step));

    double usual_ns = evaluation_median(evaluation, &steps);
    if (isnan(usual_ns))
        return NO_DECODING;
    lose_token_gaps(evaluation, fmax(5 * usual_ns, 100 * NS_PER_MS));

    struct prompt longest = longest_prompt(evaluation, (struct prompt){ .tokens = INT64_MIN });
    struct cost cost = evaluation_cost(evaluation, PAID_IN_DECODE);
    double share = ratio(cost.running_ms, evaluation->stretch->running_ms);

    lose_long_prompts(evaluation);
    longest = longest_prompt(evaluation, longest);
    cost_merge(&cost, evaluation_cost(evaluation, PAID_IN_QUEUE));
    if (longest.tokens == INT64_MIN || !evaluation_is_large(evaluation, &cost))
        return CHECKED;

    char length[48] = "";
    if (longest.tokens > 0)
        snprintf(length, sizeof(length), " of up to %ld tokens", (long)longest.tokens);
    report(evaluation, SEVERITY_WARNING, cost,
           EVIDENCE({ "decode_share", share }, { "usual_step_ms", ms(usual_ns) },
                    { "worst_request_ms", cost.worst_ms },
                    { "longest_prompt",
                      .json = deployment_request_name(evaluation->deployment, longest.request) },
                    { "longest_prompt_tokens", count_or_nan(longest.tokens) }),
           "%ld request%s stood still for up to %.0f ms while others' prompts%s were prefilled.",
           (long)cost.requests, plural((double)cost.requests), cost.worst_ms, length);
    return CHECKED;
}

/* Decode steps of one size. */
struct size_times {
    struct values values;
    double steps, median_ns;
};

#define SIZES_MAX 4096

struct side {
    double size, time_ns; /* NAN if it has too few steps */
};

/* The means over the nearest sizes in one direction that have so many steps together. */
static struct side side_of(const struct size_times *sizes, int size, int direction, double wanted)
{
    struct side sum = { 0 };
    double steps = 0;

    for (; size > 0 && size < SIZES_MAX && steps < wanted; size += direction) {
        if (sizes[size].steps == 0)
            continue;
        steps += sizes[size].steps;
        sum.size += sizes[size].steps * size;
        sum.time_ns += sizes[size].steps * sizes[size].median_ns;
    }
    return steps < wanted ? (struct side){ NAN, NAN }
                          : (struct side){ sum.size / steps, sum.time_ns / steps };
}

static double rise_after(const struct size_times *sizes, int size, double steps)
{
    return ratio(side_of(sizes, size + 1, 1, steps).time_ns,
                 side_of(sizes, size, -1, steps).time_ns);
}

/* Once past a steep jump, batches only grow and few fast steps are left. So fewer will do. */
static bool is_jump(const struct size_times *sizes, int size)
{
    double growth = side_of(sizes, size + 1, 1, 3).size / side_of(sizes, size, -1, 3).size;

    return rise_after(sizes, size, 3) >= 1.5 * growth &&
           (rise_after(sizes, size, JUMP_STEPS) >= 2 ||
            rise_after(sizes, size, JUMP_STEPS / 2.0) >= 4);
}

struct jump {
    int size; /* the last that is fast */
    double below_ns, above_ns;
};

/* Of the decode steps that are known to have run eagerly, or of all others. */
static void measure_sizes(struct evaluation *evaluation, struct size_times *sizes, bool are_eager)
{
    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step_only_decodes(step) && step->batch->decode_tokens < SIZES_MAX &&
            (step->batch->is_graph == 0) == are_eager)
            values_add(&sizes[step->batch->decode_tokens].values, (double)step_work_ns(step));
    for (int size = 0; size < SIZES_MAX; size++) {
        sizes[size].steps = (double)sizes[size].values.tally.count;
        sizes[size].median_ns = evaluation_median(evaluation, &sizes[size].values);
    }
}

/* The sharpest rise in step time that the rise in size does not account for. */
static struct jump find_jump(const struct size_times *sizes)
{
    struct jump best = { 0, 1, 0 };

    for (int size = 1; size < SIZES_MAX; size++) {
        if (sizes[size].steps == 0 || !is_jump(sizes, size))
            continue;

        struct jump jump = { size, side_of(sizes, size, -1, JUMP_STEPS / 2.0).time_ns,
                             side_of(sizes, size + 1, 1, JUMP_STEPS / 2.0).time_ns };
        if (jump.above_ns / jump.below_ns > best.above_ns / best.below_ns)
            best = jump;
    }
    return best;
}

/* Where the engine does not say which steps ran as graphs. */
static void infer_graph_miss(struct evaluation *evaluation, const struct size_times *sizes)
{
    struct jump jump = find_jump(sizes);
    double above = 0, slow = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (!jump.size || !step->batch || step->batch->decode_tokens <= jump.size)
            continue;
        above++;
        slow += (double)step_work_ns(step) >= 1.5 * jump.below_ns;
        evaluation_lose(evaluation, step, jump.above_ns - jump.below_ns);
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (ratio(slow, above) >= 0.9)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "largest_fast_tokens", jump.size },
                        { "step_ms_below", ms(jump.below_ns) },
                        { "step_ms_above", ms(jump.above_ns) }, { "threshold", 2 },
                        { "slow_steps", slow }),
               "Decode steps jump from %.1f ms to %.1f ms above %d tokens, as when no graph was "
               "captured for them.",
               ms(jump.below_ns), ms(jump.above_ns), jump.size);
}

static int nearest_size(const struct size_times *sizes, int size, int direction)
{
    while (size > 0 && size < SIZES_MAX && sizes[size].steps == 0)
        size += direction;
    return size;
}

/*
 * Compares the smallest eager steps with the nearest graphs. Their larger size may account for
 * their time, unless the device is known to have waited for their launches.
 */
static void measure_graph_miss(struct evaluation *evaluation, const struct size_times *graphs,
                               const struct size_times *eager)
{
    int smallest = nearest_size(eager, 1, 1), largest = nearest_size(graphs, SIZES_MAX - 1, -1);
    struct side above = side_of(eager, smallest, 1, 3);
    struct side below = side_of(graphs, MIN(smallest, largest), -1, 3);
    double steps = 0, host_steps = 0;

    if (isnan(below.size))
        below = side_of(graphs, 1, 1, 3);
    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (!step_only_decodes(step) || step->batch->is_graph != 0)
            continue;
        steps++;
        host_steps += step->batch->pace.launch_ns > 0;
        evaluation_lose(evaluation, step, above.time_ns - below.time_ns);
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    double growth = host_steps > steps / 2 ? 1 : fmax(above.size / below.size, 1);
    if (steps >= JUMP_STEPS / 2.0 && above.time_ns >= EAGER_FACTOR * growth * below.time_ns)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "largest_fast_tokens", largest }, { "step_ms_below", ms(below.time_ns) },
                        { "step_ms_above", ms(above.time_ns) }, { "threshold", EAGER_FACTOR },
                        { "slow_steps", steps }, { "smallest_eager_tokens", smallest }),
               "%.0f decode steps of %d tokens or more ran without a graph, which takes %.1f ms "
               "instead of %.1f ms.",
               steps, smallest, ms(above.time_ns), ms(below.time_ns));
}

static bool has_graphs_off(const struct replica *replica)
{
    static const char *const switches[] = { "enforce_eager", "disable_cuda_graph",
                                            "disable_decode_cuda_graph" };

    for (size_t i = 0; i < LENGTH(switches); i++)
        if (strcasecmp(replica_setting(replica, switches[i]) ?: "", "true") == 0)
            return true;
    return text_equal(replica_setting(replica, "cudagraph_mode") ?: "", "NONE");
}

static const char *check_graph_miss(struct evaluation *evaluation)
{
    size_t eager = 0, graphs = 0, unknown = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps)
        if (step_only_decodes(step))
            ++*(step->batch->is_graph < 0 ? &unknown : step->batch->is_graph ? &graphs : &eager);
    if (has_graphs_off(evaluation->replica) || (eager == 0 && unknown <= graphs))
        return CHECKED;
    if (graphs + unknown == 0)
        return "no decode step ran as a graph, so there is none to compare with";

    AUTO_FREE struct size_times *sizes = calloc(2, SIZES_MAX * sizeof(*sizes));
    evaluation->is_out_of_memory |= !sizes;
    if (!sizes)
        return CHECKED;
    measure_sizes(evaluation, sizes, false);
    measure_sizes(evaluation, sizes + SIZES_MAX, true);
    if (eager > 0)
        measure_graph_miss(evaluation, sizes, sizes + SIZES_MAX);
    else
        infer_graph_miss(evaluation, sizes);
    return CHECKED;
}

/* Whether the window began with the engine's first steps, or the engine does not count them. */
static bool began_cold(struct evaluation *evaluation)
{
    AUTO_FREE char *sql = text_format(
        "SELECT engine_step FROM batch_rows WHERE scheduler = %" PRId64 " ORDER BY step LIMIT 1",
        evaluation->replica->scheduler);
    int64_t number = 0;
    int r = sql ? rows_integer(evaluation->deployment->session, sql, &number, evaluation->error)
                : error_no_memory(evaluation->error);

    evaluation->failure = MIN(evaluation->failure, r);
    return number <= COLD_STEPS;
}

/* A slow step is cold if no step of its kind has yet run at the usual pace. */
static const char *check_cold_start(struct evaluation *evaluation)
{
    const struct replica *replica = evaluation->replica;
    bool is_warm[2] = { false, false };
    double steps = 0;

    if (replica->step_count < 3 * COLD_STEPS)
        return "there are too few steps";
    for (size_t i = 0; i + replica->skipped_steps < COLD_STEPS && i < replica->steps.count; i++) {
        const struct step *step = &replica->steps.items[i];
        int64_t stood_ns = step_lost_ns(step, LOSS_STALL) + step_lost_ns(step, LOSS_COMPILE);

        if ((is_warm[step_only_decodes(step)] |= stood_ns == 0))
            continue;
        evaluation_lose(evaluation, step, (double)stood_ns + step->excess_ns);
        steps++;
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (steps > 0 && began_cold(evaluation))
        report(evaluation, SEVERITY_INFO, cost,
               EVIDENCE({ "steps", steps }, { "lost_ms", cost.lost_ms }),
               "%.0f of the first steps took %.0f ms more than later ones like them.", steps,
               cost.lost_ms);
    return CHECKED;
}

static const char *check_unexplained(struct evaluation *evaluation)
{
    double steps = 0, usual_ns = 0, lost_ns = 0;
    struct step_split split;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        if (step->excess_ns == 0)
            continue;
        step_split(step, &split);
        evaluation_lose(evaluation, step, (double)split.work[CAUSE_UNEXPLAINED]);
        steps++;
        usual_ns += (double)step->usual_ns;
        lost_ns += (double)split.work[CAUSE_UNEXPLAINED];
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    report(
        evaluation, SEVERITY_WARNING, cost,
        EVIDENCE({ "steps", steps }, { "usual_step_ms", ms(usual_ns) / steps },
                 { "excess_ms_per_step", ms(lost_ns) / steps }),
        "%.0f steps took %.1f ms more than the %.1f ms of others like them, and nothing that was "
        "recorded says why.",
        steps, ms(lost_ns) / steps, ms(usual_ns) / steps);
    return CHECKED;
}

static const char *check_speculation(struct evaluation *evaluation)
{
    double steps = 0, drafted = 0, accepted = 0;

    VECTOR_FOREACH (step, &evaluation->replica->steps) {
        const struct batch *batch = step->batch;

        if (!batch || batch->draft_tokens <= 0 || batch->accepted_tokens < 0)
            continue;

        double rejected = batch->draft_tokens - batch->accepted_tokens;
        steps++;
        drafted += batch->draft_tokens;
        accepted += batch->accepted_tokens;
        /* Checking a draft token costs what a prompt token does. Drafting it is not seen. */
        evaluation_lose(evaluation, step,
                        rejected *
                            fmin(evaluation->replica->prefill_token_ns,
                                 ratio((double)step_work_ns(step), (double)batch_tokens(batch))));
    }

    struct cost cost = evaluation_cost(evaluation, PAID_BY_ALL);
    if (steps < 200)
        return steps ? "fewer than 200 steps had draft tokens" : "no step had draft tokens";
    if (accepted < 0.3 * drafted)
        report(evaluation, SEVERITY_WARNING, cost,
               EVIDENCE({ "acceptance_rate", accepted / drafted }, { "threshold", 0.3 },
                        { "draft_tokens", drafted }, { "steps", steps }),
               "Only %.0f %% of draft tokens were accepted.", 100 * accepted / drafted);
    return CHECKED;
}

static const struct remedy prompt_remedies[] = {
    { VLLM, "Turn on --enable-chunked-prefill", "enable_chunked_prefill=false" },
    { VLLM, "Lower --max-num-batched-tokens", NULL, "max_num_batched_tokens" },
    { SGLANG, "Lower --chunked-prefill-size", NULL, "chunked_prefill_size" },
    { SGLANG, "Turn on --enable-mixed-chunk", "enable_mixed_chunk=false" },
    { MINDIE, "Turn on the splitfuse plug-in", "!enableSplit=true" },
    { ANY_ENGINE, "Serve long prompts on a replica of their own" },
    { 0 },
};

const struct rule step_rules[] = {
    { "prefill_stall", check_prefill_stall, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_FAULT,
      .explains = "queue_saturated pickup_slow", .remedies = prompt_remedies },
    { "prefill_stall", check_prompt_load, NEEDS_REQUESTS | NEEDS_STEPS, .bar = BAR_FAULT,
      .remedies = prompt_remedies },
    { "graph_miss", check_graph_miss, NEEDS_STEPS, .cause = CAUSE_GRAPH_MISS,
      .explains = SLOWS_ALL " host_bound",
      .remedies =
          REMEDIES({ VLLM, "Extend cudagraph_capture_sizes in --compilation-config",
                     "!enforce_eager=true", "cudagraph_capture_sizes" },
                   { SGLANG, "Raise --cuda-graph-max-bs",
                     "cuda_graph_max_bs !disable_cuda_graph=true", "cuda_graph_max_bs" },
                   { SGLANG, "Raise --cuda-graph-max-bs-decode", "disable_decode_cuda_graph=false",
                     "cuda_graph_max_bs_decode" },
                   { ANY_ENGINE, "Graphs must cover the largest batch, with its draft tokens" }) },
    { "cold_start", check_cold_start, NEEDS_STEPS, .cause = CAUSE_COLD_START,
      .explains = SLOWS_ALL " graph_compile",
      .remedies =
          REMEDIES({ ANY_ENGINE, "Warm the engine up first, or start the window with a delay" }) },
    { "unexplained", check_unexplained, NEEDS_STEPS, .bar = BAR_NOISE, .explains = SLOWS_ALL,
      .remedies = REMEDIES({ ANY_ENGINE, "Look for what else used the cards or the host then, and "
                                         "record the operators of a slow and of a usual time" }) },
    { "spec_decode_wasted", check_speculation, NEEDS_STEPS,
      .explains = "queue_saturated token_budget_full",
      .remedies = REMEDIES({ VLLM, "Lower num_speculative_tokens in --speculative-config",
                             "!num_speculative_tokens=1", "num_speculative_tokens" },
                           { SGLANG, "Lower --speculative-num-steps", "!speculative_num_steps=1",
                             "speculative_num_steps" },
                           { ANY_ENGINE, "Compare with speculation off" }) },
    { 0 },
};
