/*
 * Schedulers with one budget of tokens a step, which preempt the newest request: vLLM's
 * v1/core/sched/scheduler.py; and those that prefill first, as vllm-ascend's core/scheduler.py, V0
 * without chunks and, by its manual, MindIE.
 */
#include "analysis/plan/scheduler.h"

#define PASSED_OVER_MAX 64 /* the engines look through the whole queue */

/* Makes room for the sequence at `index`. False if it had to go itself. */
static bool preempt_for(struct scheduler *scheduler, size_t index, int32_t tokens)
{
    const struct sequence *sequence = scheduler->running.items[index];

    while (index < scheduler->running.count &&
           scheduler_blocks_for(scheduler, sequence, tokens) > scheduler->free_blocks) {
        scheduler->held_by = HOLD_KV_BLOCKS;
        scheduler_preempt(scheduler, scheduler->running.count - 1, true);
    }
    return index < scheduler->running.count;
}

/* Returns what is left of the budget. */
static int32_t continue_running(struct scheduler *scheduler, struct planned_step *step,
                                int32_t budget)
{
    int32_t chunk = engine_limit(scheduler->engine, KNOB_CHUNK);

    for (size_t i = 0; i < scheduler->running.count && budget > 0; i++) {
        struct sequence *sequence = scheduler->running.items[i];

        if (sequence_is_done(scheduler, sequence))
            continue;

        int32_t wanted = scheduler_wanted_tokens(scheduler, sequence);
        int32_t tokens = MIN(wanted, MIN(chunk, budget));
        if (!preempt_for(scheduler, i, tokens))
            break;
        scheduler_run(scheduler, step, sequence, tokens);
        budget -= tokens;
    }
    return budget;
}

static bool has_blocks(const struct scheduler *scheduler, const struct sequence *sequence,
                       int32_t tokens)
{
    const struct engine *engine = scheduler->engine;
    double kept_free = scheduler->running.count ? engine->knobs[KNOB_WATERMARK] : 0;
    int32_t reserved = engine->knobs[KNOB_RESERVES_PROMPT] ? sequence_backlog(sequence) : tokens;
    double kept_blocks = engine->model->looks_past_watermark
                             ? kept_free * engine_limit(engine, KNOB_KV_BLOCKS)
                             : floor(kept_free * engine_blocks(engine));

    return scheduler_blocks_for(scheduler, sequence, reserved) <=
           scheduler->free_blocks - kept_blocks;
}

static enum hold admit(struct scheduler *scheduler, struct planned_step *step, int32_t budget)
{
    const struct engine *engine = scheduler->engine;
    struct sequence *next = TAILQ_FIRST(&scheduler->waiting), *sequence;
    enum hold passed_for = HOLD_UNKNOWN;
    int passed_over = 0;

    while ((sequence = next) && passed_over < PASSED_OVER_MAX) {
        next = TAILQ_NEXT(sequence, link);
        if (scheduler->running.count >= (size_t)engine_limit(engine, KNOB_SEQUENCES))
            return HOLD_SEQUENCES;
        if (budget <= 0 || step->prefills >= engine_limit(engine, KNOB_PREFILLS))
            return HOLD_TOKENS;

        scheduler_look_up(scheduler, sequence);
        int32_t tokens = MIN(sequence_backlog(sequence), engine_limit(engine, KNOB_CHUNK));
        if (tokens > budget && !engine->knobs[KNOB_CHUNKED_PREFILL] && step->members.count) {
            passed_for = passed_for ?: HOLD_TOKENS;
            passed_over++;
            continue;
        }
        tokens = engine->knobs[KNOB_CHUNKED_PREFILL] ? MIN(tokens, budget) : tokens;
        if (has_blocks(scheduler, sequence, tokens)) {
            scheduler_run(scheduler, step, sequence, tokens);
            budget -= tokens;
        } else if (engine->model->looks_past_watermark) {
            passed_for = passed_for ?: HOLD_KV_BLOCKS;
            passed_over++;
        } else {
            return HOLD_KV_BLOCKS;
        }
    }
    return passed_for;
}

static void running_first(struct scheduler *scheduler, struct planned_step *step)
{
    scheduler_sweep(scheduler);

    int32_t left =
        continue_running(scheduler, step, engine_limit(scheduler->engine, KNOB_TOKEN_BUDGET));
    if (!scheduler->held_by)
        scheduler->held_by = admit(scheduler, step, left);
}

static void prefill_first(struct scheduler *scheduler, struct planned_step *step)
{
    int32_t budget = engine_limit(scheduler->engine, KNOB_TOKEN_BUDGET);

    scheduler_sweep(scheduler);
    scheduler->held_by = admit(scheduler, step, budget);
    if (!step->members.count)
        continue_running(scheduler, step, budget);
}

#define VLLM_KNOBS                                                                               \
    [KNOB_SEQUENCES] = "max_num_seqs", [KNOB_TOKEN_BUDGET] = "max_num_batched_tokens",           \
    [KNOB_KV_BLOCKS] = "num_gpu_blocks_override", [KNOB_PREFIX_CACHE] = "enable_prefix_caching", \
    [KNOB_BLOCK_SIZE] = "block_size", [KNOB_WATERMARK] = "watermark",                            \
    [KNOB_MEMORY_SHARE] = "gpu_memory_utilization", [KNOB_DRAFT_TOKENS] = "num_speculative_tokens"

const struct scheduler_model model_vllm = {
    "vLLM's scheduler",
    running_first,
    {
        VLLM_KNOBS,
        [KNOB_CHUNK] = "long_prefill_token_threshold",
        [KNOB_CHUNKED_PREFILL] = "enable_chunked_prefill",
        [KNOB_RESERVES_PROMPT] = "scheduler_reserve_full_isl",
    },
    "cudagraph_capture_sizes",
    .has_flags = true,
    .is_vllm = true,
};

const struct scheduler_model model_vllm_prefill_first = {
    "vLLM's prefill-first scheduler",
    prefill_first,
    { VLLM_KNOBS },
    "cudagraph_capture_sizes",
    .has_flags = true,
    .is_vllm = true,
    .watermark = 0.01,
};

const struct scheduler_model model_vllm_ascend = {
    "vllm-ascend's prefill-first scheduler",
    prefill_first,
    { VLLM_KNOBS },
    "cudagraph_capture_sizes",
    .has_flags = true,
    .is_vllm = true,
    .watermark = 0.01,
    .looks_past_watermark = true,
};

const struct scheduler_model model_mindie = {
    "MindIE's scheduler",
    prefill_first,
    {
        [KNOB_SEQUENCES] = "maxBatchSize",
        [KNOB_TOKEN_BUDGET] = "maxPrefillTokens",
        [KNOB_PREFILLS] = "maxPrefillBatchSize",
        [KNOB_BLOCK_SIZE] = "cacheBlockSize",
    },
    .takes_turns = true,
};
