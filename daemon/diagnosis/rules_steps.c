/* Steps that took longer than steps like them, or did work that nobody wanted. */
#include "diagnosis/rule.h"

#define LONG_PROMPT_FACTOR 8
#define JUMP_STEPS 20
#define COLD_STEPS 20
#define COLD_FACTOR 5

/* The longest prompt that was prefilled in the slots that lost time so far, or NULL. */
static const struct stay *longest_prompt(const struct inquiry *inquiry, const struct stay *longest)
{
    VECTOR_FOREACH (chunk, &inquiry->replica->chunks)
        if (inquiry->lost_ns[chunk->slot] > 0 &&
            (!longest || chunk->stay->request->input_tokens > longest->request->input_tokens))
            longest = chunk->stay;
    return longest;
}

/* Marks the prefills in long token gaps. Where prefill has its own steps, a gap has several. */
static void lose_token_gaps(struct inquiry *inquiry, double limit_ns)
{
    const struct slot *first = inquiry->replica->slots.items;
    double gap_ns = 0;

    VECTOR_FOREACH (slot, &inquiry->replica->slots) {
        gap_ns += (double)slot_work_ns(slot);
        if (slot->batch && slot->batch->decode_size == 0 && slot[1].from_ns == slot->end_ns)
            continue;
        for (; first <= slot; first++)
            if (gap_ns >= limit_ns)
                inquiry_lose(inquiry, first, (double)first->prefill_ns);
        gap_ns = 0;
    }
}

/* Every prompt must be prefilled some time. Only an outsized one is to blame for a queue. */
static void lose_long_prompts(struct inquiry *inquiry)
{
    const struct replica *replica = inquiry->replica;
    struct values lengths = { 0 };

    VECTOR_FOREACH (stay, &replica->stays)
        values_add(&lengths, count_or_nan((*stay)->request->input_tokens));

    double long_tokens = LONG_PROMPT_FACTOR * inquiry_median(inquiry, &lengths);
    VECTOR_FOREACH (chunk, &replica->chunks) {
        const struct slot *slot = &replica->slots.items[chunk->slot];

        if (chunk->stay->request->input_tokens >= long_tokens)
            inquiry_lose(inquiry, slot,
                         (double)slot->prefill_ns *
                             ratio(chunk->tokens, slot->batch->prefill_tokens));
    }
}

static const char *check_prefill_stall(struct inquiry *inquiry)
{
    struct values steps = { 0 };
    double decode_ms = 0;

    VECTOR_FOREACH (slot, &inquiry->replica->slots)
        if (slot->batch && slot->batch->decode_size > 0)
            values_add(&steps, (double)slot_work_ns(slot));
    VECTOR_FOREACH (stay, &inquiry->replica->stays)
        decode_ms += elapsed_ms((*stay)->life.decode_ns, (*stay)->life.end_ns);

    double usual_ns = inquiry_median(inquiry, &steps);
    if (isnan(usual_ns))
        return "no request was decoding";
    lose_token_gaps(inquiry, fmax(5 * usual_ns, 100 * NS_PER_MS));

    const struct stay *longest = longest_prompt(inquiry, NULL);
    struct toll toll = inquiry_toll(inquiry, PAID_IN_DECODE);
    double share = ratio(toll.running_ms, decode_ms);

    lose_long_prompts(inquiry);
    longest = longest_prompt(inquiry, longest);
    toll_merge(&toll, inquiry_toll(inquiry, PAID_IN_QUEUE));
    if (!longest || !(share >= 0.05 || toll.worst_ms >= 2000))
        return CHECKED;

    char length[48] = "";
    if (longest->request->input_tokens > 0)
        snprintf(length, sizeof(length), " of up to %ld tokens",
                 (long)longest->request->input_tokens);
    report(inquiry, SEVERITY_WARNING, toll,
           CLUES({ "decode_share", share }, { "threshold", 0.05 },
                 { "usual_step_ms", ms(usual_ns) }, { "worst_request_ms", toll.worst_ms },
                 { "longest_prompt", .json = scene_request_name(inquiry->scene, longest) },
                 { "longest_prompt_tokens", count_or_nan(longest->request->input_tokens) }),
           "%ld request%s stood still for up to %.0f ms while others' prompts%s were prefilled.",
           (long)toll.requests, plural((double)toll.requests), toll.worst_ms, length);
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

/* The sharpest rise in step time that the rise in size does not account for. */
static struct jump find_jump(struct inquiry *inquiry, struct size_times *sizes)
{
    struct jump best = { 0, 1, 0 };

    VECTOR_FOREACH (slot, &inquiry->replica->slots)
        if (slot_only_decodes(slot) && slot->batch->decode_tokens < SIZES_MAX)
            values_add(&sizes[slot->batch->decode_tokens].values, (double)slot_work_ns(slot));
    for (int size = 0; size < SIZES_MAX; size++) {
        sizes[size].steps = (double)sizes[size].values.all.count;
        sizes[size].median_ns = inquiry_median(inquiry, &sizes[size].values);
    }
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

static const char *check_graph_miss(struct inquiry *inquiry)
{
    AUTO_FREE struct size_times *sizes = calloc(SIZES_MAX, sizeof(*sizes));
    struct jump jump = sizes ? find_jump(inquiry, sizes) : (struct jump){ 0 };
    double above = 0, slow = 0;

    inquiry->is_out_of_memory |= !sizes;
    VECTOR_FOREACH (slot, &inquiry->replica->slots) {
        if (!jump.size || !slot->batch || slot->batch->decode_tokens <= jump.size)
            continue;
        above++;
        slow += (double)slot_work_ns(slot) >= 1.5 * jump.below_ns;
        inquiry_lose(inquiry, slot, jump.above_ns - jump.below_ns);
    }

    struct toll toll = inquiry_toll(inquiry, PAID_BY_ALL);
    if (ratio(slow, above) >= 0.9)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "largest_fast_tokens", jump.size }, { "step_ms_below", ms(jump.below_ns) },
                     { "step_ms_above", ms(jump.above_ns) }, { "threshold", 2 },
                     { "slow_steps", slow }),
               "Decode steps jump from %.1f ms to %.1f ms above %d tokens, as when no graph was "
               "captured for them.",
               ms(jump.below_ns), ms(jump.above_ns), jump.size);
    return CHECKED;
}

/* What a step took beyond the usual, if that was several times the usual. */
static double spike_ns(const struct slot *slot)
{
    int64_t took_ns =
        slot_work_ns(slot) + slot->step_lost_ns[LOSS_COMPILE] + slot->step_lost_ns[LOSS_STALL];

    return slot->batch && took_ns / COLD_FACTOR >= slot->usual_ns
               ? (double)(took_ns - slot->usual_ns)
               : 0;
}

static const char *check_cold_start(struct inquiry *inquiry)
{
    const struct replica *replica = inquiry->replica;
    double first_ns = 0, later_ns = 0, steps = 0;

    if (replica->slots.count < 3 * COLD_STEPS)
        return "there are too few steps";
    for (size_t i = 0; i < replica->slots.count; i++) {
        double spike = spike_ns(&replica->slots.items[i]);

        if (i >= COLD_STEPS) {
            later_ns = fmax(later_ns, spike);
        } else if (spike > 0) {
            first_ns = fmax(first_ns, spike);
            inquiry->lost_ns[i] = spike;
            steps++;
        }
    }

    struct toll toll = inquiry_toll(inquiry, PAID_BY_ALL);
    if (toll.lost_ms >= 100 && later_ns < first_ns / 2)
        report(inquiry, SEVERITY_INFO, toll,
               CLUES({ "steps", steps }, { "lost_ms", toll.lost_ms }, { "threshold", COLD_FACTOR }),
               "%.0f of the first steps took %.0f ms more than later ones like them.", steps,
               toll.lost_ms);
    return CHECKED;
}

static const char *check_speculation(struct inquiry *inquiry)
{
    double steps = 0, drafted = 0, accepted = 0;

    VECTOR_FOREACH (slot, &inquiry->replica->slots) {
        const struct batch *batch = slot->batch;

        if (!batch || batch->draft_tokens <= 0 || batch->accepted_tokens < 0)
            continue;

        double rejected = batch->draft_tokens - batch->accepted_tokens;
        steps++;
        drafted += batch->draft_tokens;
        accepted += batch->accepted_tokens;
        /* Checking a draft token costs what a prompt token does. Drafting it is not seen. */
        inquiry_lose(inquiry, slot,
                     rejected *
                         fmin(inquiry->replica->prefill_token_ns,
                              ratio((double)slot_work_ns(slot), (double)batch_tokens(batch))));
    }

    struct toll toll = inquiry_toll(inquiry, PAID_BY_ALL);
    if (steps < 200)
        return steps ? "fewer than 200 steps had draft tokens" : "no step had draft tokens";
    if (accepted < 0.3 * drafted)
        report(inquiry, SEVERITY_WARNING, toll,
               CLUES({ "acceptance_rate", accepted / drafted }, { "threshold", 0.3 },
                     { "draft_tokens", drafted }, { "steps", steps }),
               "Only %.0f %% of draft tokens were accepted.", 100 * accepted / drafted);
    return CHECKED;
}

const struct rule step_rules[] = {
    { "prefill_stall", check_prefill_stall, NEEDS_REQUESTS | NEEDS_STEPS,
      .explains = "queue_saturated",
      .remedies =
          REMEDIES({ VLLM, "Turn on --enable-chunked-prefill", "enable_chunked_prefill=false" },
                   { VLLM, "Lower --max-num-batched-tokens", NULL, "max_num_batched_tokens" },
                   { SGLANG, "Lower --chunked-prefill-size", NULL, "chunked_prefill_size" },
                   { SGLANG, "Turn on --enable-mixed-chunk", "enable_mixed_chunk=false" },
                   { MINDIE, "Turn on the splitfuse plug-in", "!enableSplit=true" },
                   { ANY_ENGINE, "Serve long prompts on a replica of their own" }) },
    { "graph_miss", check_graph_miss, NEEDS_STEPS, .explains = "queue_saturated kv_full",
      .remedies =
          REMEDIES({ VLLM, "Extend cudagraph_capture_sizes in --compilation-config",
                     "!enforce_eager=true", "cudagraph_capture_sizes" },
                   { SGLANG, "Raise --cuda-graph-max-bs",
                     "cuda_graph_max_bs !disable_cuda_graph=true", "cuda_graph_max_bs" },
                   { SGLANG, "Raise --cuda-graph-max-bs-decode", "disable_decode_cuda_graph=false",
                     "cuda_graph_max_bs_decode" },
                   { ANY_ENGINE, "Graphs must cover the largest batch, with its draft tokens" }) },
    { "cold_start", check_cold_start, NEEDS_STEPS, .explains = "queue_saturated graph_compile",
      .remedies =
          REMEDIES({ ANY_ENGINE, "Warm the engine up first, or start the window with a delay" }) },
    { "spec_decode_wasted", check_speculation, NEEDS_STEPS, .explains = "queue_saturated",
      .remedies = REMEDIES({ VLLM, "Lower num_speculative_tokens in --speculative-config",
                             "!num_speculative_tokens=1", "num_speculative_tokens" },
                           { SGLANG, "Lower --speculative-num-steps", "!speculative_num_steps=1",
                             "speculative_num_steps" },
                           { ANY_ENGINE, "Compare with speculation off" }) },
    { 0 },
};
