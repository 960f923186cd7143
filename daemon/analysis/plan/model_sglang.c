/*
 * SGLang's managers/scheduler.py and schedule_policy.py, first come first served. It prefills
 * whenever it can, and admits a request only if the cache is likely to hold it to its end. It goes
 * by max_new_tokens there, for which the output's length stands in.
 */
#include "analysis/plan/scheduler.h"

#define NEW_TOKENS_MAX 4096
#define FIRST_RATIO 0.7
#define LAST_RATIO_SHARE 0.14
#define RATIO_DECAY_STEPS 600
#define RETRACT_DECODE_STEPS 20

/* What a prefill may still take, in tokens. */
struct allowance {
    double cache;
    int64_t input, chunk;
};

static double first_ratio(const struct engine *engine)
{
    return fmin(FIRST_RATIO * (engine->knobs[KNOB_CONSERVATIVENESS] ?: 1), 1);
}

static int32_t tokens_to_come(const struct sequence *sequence)
{
    return MIN(sequence->call.output_tokens - sequence->delivered, NEW_TOKENS_MAX);
}

static int64_t in_pages(const struct scheduler *scheduler, int64_t tokens)
{
    return (tokens + scheduler->block_size - 1) / scheduler->block_size * scheduler->block_size;
}

static struct allowance allowance_of(const struct scheduler *scheduler, size_t decoding)
{
    const struct engine *engine = scheduler->engine;
    int64_t mixed = engine->knobs[KNOB_MIXED_CHUNK] ? (int64_t)decoding : 0;
    double cache = (double)scheduler->free_blocks * scheduler->block_size - (double)mixed;

    for (size_t i = 0; i < decoding; i++)
        cache -= tokens_to_come(scheduler->running.items[i]) * scheduler->new_token_ratio;
    return (struct allowance){ cache, engine_limit(engine, KNOB_TOKEN_BUDGET) - mixed,
                               engine_limit(engine, KNOB_CHUNK) - mixed };
}

static void run_prefill(struct scheduler *scheduler, struct planned_step *step,
                        struct allowance *left, struct sequence *sequence, int64_t most)
{
    int32_t tokens = (int32_t)MIN(sequence_backlog(sequence), most);
    int64_t paged = in_pages(scheduler, tokens);

    left->cache -=
        (double)paged + (tokens == sequence_backlog(sequence) ? tokens_to_come(sequence) : 0);
    left->input -= paged;
    left->chunk -= paged;
    scheduler_run(scheduler, step, sequence, tokens);
}

static enum hold admit(struct scheduler *scheduler, struct planned_step *step,
                       struct allowance *left)
{
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&scheduler->waiting));) {
        int64_t chunk = left->chunk / scheduler->block_size * scheduler->block_size;

        if (scheduler->running.count >= (size_t)engine_limit(scheduler->engine, KNOB_SEQUENCES))
            return HOLD_SEQUENCES;
        scheduler_look_up(scheduler, sequence);

        int32_t backlog = sequence_backlog(sequence);
        if (scheduler->running.count && (double)backlog + tokens_to_come(sequence) >= left->cache)
            return HOLD_KV_BLOCKS;
        if (chunk <= 0 || (step->members.count && in_pages(scheduler, backlog) >= left->input))
            return HOLD_TOKENS;
        run_prefill(scheduler, step, left, sequence, chunk);
        if (left->input <= 0 || left->chunk <= 0 || !sequence_is_decoding(sequence))
            return scheduler->waiting_count ? HOLD_TOKENS : HOLD_UNKNOWN;
    }
    return HOLD_UNKNOWN;
}

/* Returns how many of the running sequences were already decoding. One that is not comes last. */
static size_t prefill(struct scheduler *scheduler, struct planned_step *step)
{
    size_t count = scheduler->running.count;
    struct sequence *last = count ? scheduler->running.items[count - 1] : NULL;
    bool is_chunked = last && !last->is_finished && !sequence_is_decoding(last);

    if (!is_chunked && (scheduler->full_of || !scheduler->waiting_count)) {
        scheduler->held_by = scheduler->waiting_count ? scheduler->full_of : HOLD_UNKNOWN;
        return count;
    }

    struct allowance left = allowance_of(scheduler, count - is_chunked);
    if (is_chunked)
        run_prefill(scheduler, step, &left, last, MAX(left.chunk, 1));
    scheduler->held_by = scheduler->full_of ?: admit(scheduler, step, &left);
    if (scheduler->held_by != HOLD_TOKENS)
        scheduler->full_of = scheduler->held_by;
    return count - is_chunked;
}

static bool can_decode(const struct scheduler *scheduler)
{
    int32_t tokens = 1 + (int32_t)scheduler->engine->knobs[KNOB_DRAFT_TOKENS];
    int64_t blocks = 0;

    if ((int64_t)scheduler->running.count * tokens <= scheduler->free_blocks)
        return true;
    VECTOR_FOREACH (sequence, &scheduler->running)
        blocks += scheduler_blocks_for(scheduler, *sequence, tokens);
    return blocks <= scheduler->free_blocks;
}

/* That with the least output, and then the longest prompt. */
static size_t choose_victim(const struct scheduler *scheduler)
{
    struct sequence *const *running = scheduler->running.items;
    size_t victim = 0;

    for (size_t i = 1; i < scheduler->running.count; i++)
        if ((ORDER(running[victim]->delivered, running[i]->delivered)
                 ?: ORDER(running[i]->call.input_tokens, running[victim]->call.input_tokens)) >= 0)
            victim = i;
    return victim;
}

static void retract(struct scheduler *scheduler)
{
    double made = 0, asked = 1;

    while (scheduler->running.count > 1 && !can_decode(scheduler))
        scheduler_preempt(scheduler, choose_victim(scheduler), false);
    VECTOR_FOREACH (sequence, &scheduler->running) {
        made += (*sequence)->delivered + RETRACT_DECODE_STEPS;
        asked += (*sequence)->call.output_tokens;
    }
    scheduler->new_token_ratio = fmin(made / asked, 1);
    scheduler->full_of = HOLD_UNKNOWN;
}

static void make_room(struct scheduler *scheduler)
{
    double first = first_ratio(scheduler->engine), last = first * LAST_RATIO_SHARE;

    if (!can_decode(scheduler))
        retract(scheduler);
    else if (scheduler->running.count)
        scheduler->new_token_ratio =
            fmax(scheduler->new_token_ratio - (first - last) / RATIO_DECAY_STEPS, last);
}

static void decode(struct scheduler *scheduler, struct planned_step *step, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct sequence *sequence = scheduler->running.items[i];

        if (!sequence_is_done(scheduler, sequence))
            scheduler_run(scheduler, step, sequence, scheduler_wanted_tokens(scheduler, sequence));
    }
}

static void filter(struct scheduler *scheduler)
{
    if (scheduler_sweep(scheduler))
        scheduler->full_of = HOLD_UNKNOWN;
}

static void decode_alone(struct scheduler *scheduler, struct planned_step *step)
{
    if (scheduler->engine->overlaps && !scheduler->engine->overshoots)
        VECTOR_FOREACH (sequence, &scheduler->running)
            if (sequence_is_done(scheduler, *sequence))
                scheduler_retire(scheduler, *sequence);
    filter(scheduler);
    make_room(scheduler);
    decode(scheduler, step, scheduler->running.count);
}

/* Older releases filter finished requests out only after a mixed step, or before a decode. */
static void schedule(struct scheduler *scheduler, struct planned_step *step)
{
    if (!scheduler->engine->frees_places_late || scheduler->has_mixed ||
        scheduler->leaving_count == scheduler->running.count)
        filter(scheduler);
    if (!scheduler->running.count) {
        scheduler->full_of = HOLD_UNKNOWN;
        scheduler->new_token_ratio = first_ratio(scheduler->engine);
    }

    size_t decoding = prefill(scheduler, step);
    scheduler->has_mixed = step->members.count && scheduler->engine->knobs[KNOB_MIXED_CHUNK];
    if (scheduler->has_mixed)
        decode(scheduler, step, decoding);
    else if (!step->members.count)
        decode_alone(scheduler, step);
}

const struct scheduler_model model_sglang = {
    "SGLang's scheduler",
    schedule,
    {
        [KNOB_SEQUENCES] = "max_running_requests",
        [KNOB_TOKEN_BUDGET] = "max_prefill_tokens",
        [KNOB_CHUNK] = "chunked_prefill_size",
        [KNOB_KV_TOKENS] = "max_total_tokens",
        [KNOB_MEMORY_SHARE] = "mem_fraction_static",
        [KNOB_CONSERVATIVENESS] = "schedule_conservativeness",
        [KNOB_MIXED_CHUNK] = "enable_mixed_chunk",
        [KNOB_NO_PREFIX_CACHE] = "disable_radix_cache",
        [KNOB_BLOCK_SIZE] = "page_size",
        [KNOB_DRAFT_TOKENS] = "speculative_num_steps",
    },
    "cuda_graph_bs",
    .has_flags = true,
    .takes_turns = true,
};
