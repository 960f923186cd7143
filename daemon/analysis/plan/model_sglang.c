/*
 * SGLang's managers/scheduler.py with its PrefillAdder, first come first served. It prefills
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
    double cache;      /* beside what the running sequences are expected to need */
    int64_t set_aside; /* of the free tokens, for this very step */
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

static size_t decoding_count(const struct scheduler *scheduler)
{
    return scheduler->running.count - (scheduler->chunked != NULL);
}

static int64_t free_tokens(const struct scheduler *scheduler)
{
    return (int64_t)scheduler->free_blocks * scheduler->block_size;
}

/* What 1.0 adds to each prompt, for its last page. */
static int32_t spare_page(const struct scheduler *scheduler)
{
    return scheduler->engine->is_early_sglang ? 0 : scheduler->block_size;
}

static struct allowance allowance_of(const struct scheduler *scheduler)
{
    const struct engine *engine = scheduler->engine;
    int64_t mixed = engine->knobs[KNOB_MIXED_CHUNK] ? (int64_t)decoding_count(scheduler) : 0;
    double ratio = engine->trusts_lengths ? 1 : scheduler->new_token_ratio;
    double cache = (double)(free_tokens(scheduler) - mixed);

    VECTOR_FOREACH (sequence, &scheduler->running)
        cache -= *sequence == scheduler->chunked ? 0 : tokens_to_come(*sequence) * ratio;
    return (struct allowance){ cache, mixed, engine_limit(engine, KNOB_TOKEN_BUDGET) - mixed,
                               engine_limit(engine, KNOB_CHUNK) - mixed };
}

static void run_prefill(struct scheduler *scheduler, struct planned_step *step,
                        struct allowance *left, struct sequence *sequence, int64_t most)
{
    int32_t tokens = (int32_t)MIN(sequence_backlog(sequence), most);
    bool is_whole = tokens == sequence_backlog(sequence);
    int64_t paged = in_pages(scheduler, tokens);

    left->cache -=
        (double)(paged + spare_page(scheduler) + (is_whole ? tokens_to_come(sequence) : 0));
    left->set_aside += spare_page(scheduler);
    left->input -= paged;
    left->chunk -= paged;
    if (!is_whole || sequence == scheduler->chunked)
        scheduler->chunked = is_whole ? NULL : sequence;
    scheduler_run(scheduler, step, sequence, tokens);
}

struct ending {
    int32_t steps_left, freed_tokens;
};

static int by_steps_left(const void *a, const void *b)
{
    return ORDER(((const struct ending *)a)->steps_left, ((const struct ending *)b)->steps_left);
}

/* The most that the cache would grow by, if that one ran too and each ended at its length. */
static int64_t peak_growth(struct scheduler *scheduler, const struct sequence *candidate)
{
    size_t count = scheduler->running.count + 1;
    AUTO_FREE struct ending *endings = calloc(count, sizeof(*endings));
    int64_t peak = 0, freed = 0;

    scheduler->is_out_of_memory |= !endings;
    if (!endings)
        return 0;
    for (size_t i = 0; i < count; i++) {
        const struct sequence *each = i ? scheduler->running.items[i - 1] : candidate;
        int32_t shared = each->shared_blocks * scheduler->block_size;

        endings[i] = (struct ending){ tokens_to_come(each),
                                      each->call.input_tokens + each->delivered - shared };
    }
    qsort(endings, count, sizeof(*endings), by_steps_left);
    for (size_t i = 0; i < count; i++) {
        peak = MAX(peak, (endings[i].steps_left + 1) * (int64_t)(count - i) - freed);
        freed += endings[i].freed_tokens;
    }
    return peak;
}

static bool has_room(struct scheduler *scheduler, const struct allowance *left,
                     const struct sequence *sequence)
{
    int64_t prompt = sequence_backlog(sequence) + spare_page(scheduler);
    double spare = left->cache - (double)(prompt + tokens_to_come(sequence));

    if (!scheduler->running.count)
        return true;
    if (!scheduler->engine->trusts_lengths)
        return spare > 0;

    int64_t rest = scheduler->chunked ? sequence_backlog(scheduler->chunked) : 0;
    int64_t prompts = in_pages(scheduler, prompt) + in_pages(scheduler, rest);
    if (!rest && spare > (double)scheduler->running.count + scheduler->block_size)
        return true; /* even if none ended before another */
    return prompts + peak_growth(scheduler, sequence) < free_tokens(scheduler) - left->set_aside;
}

/* A prompt is cut only while no other is, and 1.0 then lets it pass the limit on a step's tokens.
 */
static bool has_tokens(const struct scheduler *scheduler, const struct planned_step *step,
                       const struct allowance *left, const struct sequence *sequence)
{
    const struct engine *engine = scheduler->engine;
    int64_t paged = in_pages(scheduler, sequence_backlog(sequence));
    bool minds_input = engine->is_early_sglang || engine->knobs[KNOB_CHUNK] < 1;

    return left->chunk >= scheduler->block_size && !(scheduler->chunked && paged > left->chunk) &&
           !(minds_input && step->members.count && paged >= left->input);
}

static enum hold admit(struct scheduler *scheduler, struct planned_step *step,
                       struct allowance *left)
{
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&scheduler->waiting));) {
        /* A cache that is used up comes first, and closes the batch for later steps too. */
        if (left->cache > 0 && step->members.count && (left->input <= 0 || left->chunk <= 0))
            return HOLD_TOKENS;
        if (scheduler->running.count >= (size_t)engine_limit(scheduler->engine, KNOB_SEQUENCES))
            return HOLD_SEQUENCES;
        scheduler_look_up(scheduler, sequence);
        if (!has_room(scheduler, left, sequence))
            return HOLD_KV_BLOCKS;
        if (!has_tokens(scheduler, step, left, sequence))
            return HOLD_TOKENS;
        run_prefill(scheduler, step, left, sequence,
                    left->chunk / scheduler->block_size * scheduler->block_size);
        if (left->cache <= 0)
            return HOLD_KV_BLOCKS;
    }
    return HOLD_UNKNOWN;
}

/* False if its next chunk must wait, since it would take the room of those that decode. */
static bool continue_chunked(struct scheduler *scheduler, struct planned_step *step,
                             struct allowance *left)
{
    bool may_wait = !scheduler->engine->is_early_sglang && decoding_count(scheduler);
    int64_t most = (int64_t)fmin((double)left->chunk, left->cache);

    if (most <= 0 && may_wait)
        return false;
    run_prefill(scheduler, step, left, scheduler->chunked, most > 0 ? most : MAX(left->chunk, 1));
    return true;
}

static void prefill(struct scheduler *scheduler, struct planned_step *step)
{
    bool was_decoding = decoding_count(scheduler);
    enum hold hold = scheduler->full_of;

    if (scheduler->chunked || (!hold && scheduler->waiting_count)) {
        struct allowance left = allowance_of(scheduler);

        if (scheduler->chunked && !continue_chunked(scheduler, step, &left)) {
            scheduler->held_by = HOLD_KV_BLOCKS;
            return;
        }
        hold = hold ?: admit(scheduler, step, &left);
    }
    scheduler->held_by = scheduler->waiting_count ? hold : HOLD_UNKNOWN;
    /* Setting an unfinished prompt aside counts as a sequence that left. */
    scheduler->full_of =
        hold != HOLD_TOKENS && was_decoding && !scheduler->chunked ? hold : HOLD_UNKNOWN;
}

/* Those that decode in a step: the first `count` that run, but for one whose prompt is not done. */
struct decoders {
    size_t count;
    const struct sequence *chunked;
};

static struct decoders decoders_of(const struct scheduler *scheduler)
{
    return (struct decoders){ scheduler->running.count, scheduler->chunked };
}

/* NULL if that one sits out. */
static struct sequence *decoder_at(const struct scheduler *scheduler, struct decoders decoders,
                                   size_t index)
{
    struct sequence *sequence = scheduler->running.items[index];

    return sequence == decoders.chunked || sequence_is_done(scheduler, sequence) ? NULL : sequence;
}

static bool can_decode(const struct scheduler *scheduler, struct decoders decoders)
{
    int32_t tokens = 1 + (int32_t)scheduler->engine->knobs[KNOB_DRAFT_TOKENS];
    int64_t blocks = 0;

    if ((int64_t)decoders.count * tokens <= scheduler->free_blocks)
        return true;
    for (size_t i = 0; i < decoders.count; i++) {
        const struct sequence *sequence = decoder_at(scheduler, decoders, i);

        blocks += sequence ? scheduler_blocks_for(scheduler, sequence, tokens) : 0;
    }
    return blocks <= scheduler->free_blocks;
}

/* That with the least output, and then the longest prompt. */
static size_t choose_victim(const struct scheduler *scheduler)
{
    struct sequence *const *running = scheduler->running.items;
    size_t victim = running[0] == scheduler->chunked;

    for (size_t i = victim + 1; i < scheduler->running.count; i++)
        if (running[i] != scheduler->chunked &&
            (ORDER(running[victim]->delivered, running[i]->delivered)
                 ?: ORDER(running[i]->call.input_tokens, running[victim]->call.input_tokens)) >= 0)
            victim = i;
    return victim;
}

/* The tokens that are on their way to it are thrown away. */
static void retract_one(struct scheduler *scheduler, size_t index)
{
    struct sequence *sequence = scheduler->running.items[index];
    struct planned_step *in_flight = scheduler_oldest_step(scheduler);

    for (size_t i = 0; in_flight && i < in_flight->members.count; i++)
        if (in_flight->members.items[i].sequence == sequence)
            in_flight->members.items[i].yield = 0;
    sequence->promised = sequence->delivered;
    scheduler_preempt(scheduler, index, false);
}

static void retract(struct scheduler *scheduler)
{
    double made = 0, asked = 1;

    while (decoding_count(scheduler) > 1 && !can_decode(scheduler, decoders_of(scheduler)))
        retract_one(scheduler, choose_victim(scheduler));
    VECTOR_FOREACH (sequence, &scheduler->running) {
        if (*sequence == scheduler->chunked)
            continue;
        made += (*sequence)->delivered + RETRACT_DECODE_STEPS;
        asked += (*sequence)->call.output_tokens;
    }
    scheduler->new_token_ratio = fmin(made / asked, 1);
    scheduler->full_of = HOLD_UNKNOWN;
}

static void make_room(struct scheduler *scheduler)
{
    double first = first_ratio(scheduler->engine), last = first * LAST_RATIO_SHARE;

    if (!can_decode(scheduler, decoders_of(scheduler)))
        retract(scheduler);
    else if (scheduler->running.count)
        scheduler->new_token_ratio =
            fmax(scheduler->new_token_ratio - (first - last) / RATIO_DECAY_STEPS, last);
}

static void decode(struct scheduler *scheduler, struct planned_step *step, struct decoders decoders)
{
    for (size_t i = 0; i < decoders.count; i++) {
        struct sequence *sequence = decoder_at(scheduler, decoders, i);

        if (sequence)
            scheduler_run(scheduler, step, sequence, scheduler_wanted_tokens(scheduler, sequence));
    }
}

/* True if any left. */
static bool filter(struct scheduler *scheduler)
{
    if (scheduler->chunked && scheduler->chunked->is_leaving)
        scheduler->chunked = NULL;
    if (!scheduler_sweep(scheduler))
        return false;
    scheduler->full_of = HOLD_UNKNOWN;
    return true;
}

static void decode_alone(struct scheduler *scheduler, struct planned_step *step)
{
    bool foresees_ends = scheduler->engine->overlaps && !scheduler->engine->overshoots;

    if (foresees_ends)
        VECTOR_FOREACH (sequence, &scheduler->running)
            if (sequence_is_done(scheduler, *sequence))
                scheduler_retire(scheduler, *sequence);
    /* Those whose last token is on its way are about to make room. */
    if (filter(scheduler) && foresees_ends && scheduler_oldest_step(scheduler) &&
        !can_decode(scheduler, decoders_of(scheduler)))
        return;
    make_room(scheduler);
    decode(scheduler, step, decoders_of(scheduler));
}

/* Older releases filter finished requests out only after a mixed step, or before a decode. */
static void schedule(struct scheduler *scheduler, struct planned_step *step)
{
    if (!scheduler->engine->is_early_sglang || scheduler->has_mixed ||
        scheduler->leaving_count == scheduler->running.count)
        filter(scheduler);
    if (!scheduler->running.count) {
        scheduler->full_of = HOLD_UNKNOWN;
        scheduler->new_token_ratio = first_ratio(scheduler->engine);
    }

    struct decoders decoders = decoders_of(scheduler);

    prefill(scheduler, step);
    scheduler->has_mixed = step->members.count && scheduler->engine->knobs[KNOB_MIXED_CHUNK] &&
                           can_decode(scheduler, decoders);
    if (scheduler->has_mixed) {
        decode(scheduler, step, decoders);
        scheduler->full_of = HOLD_UNKNOWN; /* they are all in a new batch */
    } else if (!step->members.count) {
        decode_alone(scheduler, step);
    }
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
