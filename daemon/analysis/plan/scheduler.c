#include "analysis/plan/scheduler.h"

void scheduler_init(struct scheduler *scheduler, const struct engine *engine, struct random *random)
{
    *scheduler = (struct scheduler){ engine, random, .block_size = engine_block_size(engine),
                                     .free_blocks = engine_blocks(engine) };
    TAILQ_INIT(&scheduler->waiting);
}

static void release(struct sequence *sequence)
{
    if (--sequence->holders == 0)
        free(sequence);
}

static void dequeue(struct scheduler *scheduler, struct sequence *sequence)
{
    TAILQ_REMOVE(&scheduler->waiting, sequence, link);
    scheduler->waiting_count--;
    sequence->is_waiting = false;
}

static void enqueue(struct scheduler *scheduler, struct sequence *sequence, bool goes_first)
{
    if (goes_first)
        TAILQ_INSERT_HEAD(&scheduler->waiting, sequence, link);
    else
        TAILQ_INSERT_TAIL(&scheduler->waiting, sequence, link);
    scheduler->waiting_count++;
    sequence->is_waiting = true;
}

void scheduler_clear(struct scheduler *scheduler)
{
    for (struct planned_step *step; (step = scheduler_oldest_step(scheduler)); scheduler->ended++)
        VECTOR_FOREACH (member, &step->members)
            release(member->sequence);
    for (size_t i = 0; i < STEPS_IN_FLIGHT_MAX; i++)
        vector_clear(&scheduler->steps[i].members);
    VECTOR_FOREACH (sequence, &scheduler->running)
        release(*sequence);
    vector_clear(&scheduler->running);
    for (struct sequence *next = TAILQ_FIRST(&scheduler->waiting), *sequence; (sequence = next);) {
        next = TAILQ_NEXT(sequence, link);
        release(sequence);
    }
}

void scheduler_enqueue(struct scheduler *scheduler, const struct call *call)
{
    struct sequence *sequence = malloc(sizeof(*sequence));

    scheduler->is_out_of_memory |= !sequence;
    if (!sequence)
        return;
    *sequence = (struct sequence){ .holders = 1, .call = *call, .first_token_ns = TIME_UNKNOWN };
    enqueue(scheduler, sequence, false);
}

struct planned_step *scheduler_begin_step(struct scheduler *scheduler)
{
    struct planned_step *step = &scheduler->steps[scheduler->begun % STEPS_IN_FLIGHT_MAX];
    size_t most =
        scheduler->running.count +
        MIN(scheduler->waiting_count, (size_t)engine_limit(scheduler->engine, KNOB_SEQUENCES));

    step->members.count = 0;
    step->shape = (struct step_shape){ 0 };
    step->prefills = 0;
    scheduler->held_by = HOLD_UNKNOWN;
    scheduler->is_out_of_memory |=
        !vector_reserve(&step->members, most) || !vector_reserve(&scheduler->running, most);
    if (scheduler->is_out_of_memory)
        return NULL;
    scheduler->engine->model->schedule(scheduler, step);
    scheduler->begun += step->members.count > 0;
    return step->members.count ? step : NULL;
}

static void free_blocks(struct scheduler *scheduler, struct sequence *sequence)
{
    scheduler->free_blocks += sequence->blocks;
    sequence->blocks = sequence->shared_blocks = 0;
}

static void finish(struct scheduler *scheduler, struct sequence *sequence)
{
    sequence->is_finished = true;
    free_blocks(scheduler, sequence);
    if (sequence->is_waiting) { /* preempted while its last token was on its way */
        dequeue(scheduler, sequence);
        sequence->holders--;
    } else {
        scheduler_retire(scheduler, sequence);
    }
}

void scheduler_end_step(struct scheduler *scheduler, struct delivery *delivery)
{
    const struct planned_step *step = scheduler_oldest_step(scheduler);

    scheduler->ended++;
    VECTOR_FOREACH (member, &step->members) {
        struct sequence *sequence = member->sequence;
        int32_t tokens = MIN(member->yield, sequence->call.output_tokens - sequence->delivered);

        if (tokens && !sequence->delivered) {
            sequence->first_token_ns = step->end_ns;
            delivery->input_tokens += sequence->call.has_start ? sequence->call.input_tokens : 0;
        }
        sequence->delivered += tokens;
        delivery->output_tokens += tokens;
        if (tokens && sequence->delivered == sequence->call.output_tokens) {
            finish(scheduler, sequence);
            if (delivery->on_finish)
                delivery->on_finish(delivery, sequence, step->end_ns);
        }
        release(sequence);
    }
}

int32_t scheduler_wanted_tokens(struct scheduler *scheduler, const struct sequence *sequence)
{
    const struct engine *engine = scheduler->engine;

    if (engine->drafted_share > 0 && sequence_is_decoding(sequence) &&
        random_share(scheduler->random) < engine->drafted_share)
        return 1 + (int32_t)engine->knobs[KNOB_DRAFT_TOKENS];
    return sequence_backlog(sequence);
}

void scheduler_look_up(const struct scheduler *scheduler, struct sequence *sequence)
{
    bool is_cached = engine_caches_prefixes(scheduler->engine) || !sequence->call.has_start;
    int32_t prefix = is_cached ? sequence->call.cached_tokens : 0;
    int64_t evicted = MAX(scheduler->allocated_blocks - sequence->evicted_from, 0);

    sequence->computed =
        (int32_t)MAX(prefix, (sequence->cached_blocks - evicted) * scheduler->block_size);
    sequence->shared_blocks =
        scheduler->engine->shares_prefixes ? prefix / scheduler->block_size : 0;
}

static int32_t accepted_drafts(struct scheduler *scheduler, int32_t drafts)
{
    int32_t accepted = 0;

    while (accepted < drafts && random_share(scheduler->random) < scheduler->engine->acceptance)
        accepted++;
    return accepted;
}

void scheduler_run(struct scheduler *scheduler, struct planned_step *step,
                   struct sequence *sequence, int32_t tokens)
{
    int32_t blocks = scheduler_blocks_for(scheduler, sequence, tokens);
    bool is_decode = sequence_is_decoding(sequence);
    int32_t yield = is_decode ? 1 + accepted_drafts(scheduler, tokens - 1)
                              : tokens == sequence_backlog(sequence);

    if (sequence->is_waiting) {
        dequeue(scheduler, sequence);
        scheduler->running.items[scheduler->running.count++] = sequence;
    }
    sequence->blocks += blocks;
    scheduler->free_blocks -= blocks;
    scheduler->allocated_blocks += blocks;
    step_shape_add(&step->shape, !is_decode, tokens, sequence->computed + tokens);
    step->prefills += !is_decode;
    step->members.items[step->members.count++] = (struct step_member){ sequence, yield };
    sequence->holders++;
    sequence->computed += is_decode ? yield : tokens;
    sequence->promised += yield;
}

void scheduler_preempt(struct scheduler *scheduler, size_t index, bool goes_first)
{
    struct sequence **slot = &scheduler->running.items[index], *sequence = *slot;

    memmove((void *)slot, (void *)(slot + 1),
            (--scheduler->running.count - index) * sizeof(void *));

    /* Blocks that were free before are taken first, and then its own, from its end. */
    if (goes_first && engine_caches_prefixes(scheduler->engine)) {
        sequence->cached_blocks = sequence->computed / scheduler->block_size;
        sequence->evicted_from = scheduler->allocated_blocks + scheduler->free_blocks +
                                 sequence->blocks + sequence->shared_blocks -
                                 sequence->cached_blocks;
    }
    free_blocks(scheduler, sequence);
    enqueue(scheduler, sequence, goes_first);
}

bool scheduler_sweep(struct scheduler *scheduler)
{
    size_t kept = 0;

    if (!scheduler->leaving_count)
        return false;
    VECTOR_FOREACH (sequence, &scheduler->running)
        if ((*sequence)->is_leaving)
            release(*sequence);
        else
            scheduler->running.items[kept++] = *sequence;
    scheduler->running.count = kept;
    scheduler->leaving_count = 0;
    return true;
}
