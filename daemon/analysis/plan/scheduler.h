/*
 * What the models of all schedulers share: a queue, the running sequences and their KV blocks, and
 * the steps in flight. A model only chooses who is in the next step. It knows nothing of time.
 */
#pragma once

#include <sys/param.h>
#include <sys/queue.h>

#include "analysis/plan/engine.h"
#include "analysis/plan/random.h"
#include "base/step_cost.h"

#define STEPS_IN_FLIGHT_MAX 2

/* A request inside the scheduler. */
struct sequence {
    int32_t computed;            /* tokens in the KV cache, once the steps in flight have run */
    int32_t promised, delivered; /* output tokens, with and without those of the steps in flight */
    int32_t blocks, shared_blocks;
    int32_t holders; /* the queue or the running list, and each step in flight */
    bool is_waiting, is_leaving, is_finished;
    struct call call;
    int64_t first_token_ns;
    /* After a preemption its blocks stay cached, until so many have been allocated in all. */
    int32_t cached_blocks;
    int64_t evicted_from;
    TAILQ_ENTRY(sequence) link;
};

struct step_member {
    struct sequence *sequence;
    int32_t yield; /* output tokens */
};

struct planned_step {
    VECTOR(struct step_member) members;
    struct step_shape shape;
    int32_t prefills;
    int64_t end_ns;
};

struct scheduler {
    const struct engine *engine;
    struct random *random;
    TAILQ_HEAD(, sequence) waiting;
    size_t waiting_count;
    VECTOR(struct sequence *) running; /* with those that are leaving, until scheduler_sweep() */
    size_t leaving_count;
    int32_t block_size, free_blocks;
    int64_t allocated_blocks;
    struct planned_step steps[STEPS_IN_FLIGHT_MAX];
    unsigned begun, ended; /* steps */
    enum hold held_by;     /* of the latest step; HOLD_UNKNOWN if nothing was */
    bool is_out_of_memory;

    /* SGLang's */
    double new_token_ratio;
    bool has_mixed;
    struct sequence *chunked; /* it runs, and its prompt is not done */
    enum hold full_of;        /* holds until a sequence leaves */
};

void scheduler_init(struct scheduler *scheduler, const struct engine *engine,
                    struct random *random);
void scheduler_clear(struct scheduler *scheduler);
void scheduler_enqueue(struct scheduler *scheduler, const struct call *call);

/* The next step, or NULL if there is nothing to run. Fewer than STEPS_IN_FLIGHT_MAX are in flight.
 */
struct planned_step *scheduler_begin_step(struct scheduler *scheduler);

/* The oldest in flight, or NULL. */
static inline struct planned_step *scheduler_oldest_step(struct scheduler *scheduler)
{
    return scheduler->begun == scheduler->ended
               ? NULL
               : &scheduler->steps[scheduler->ended % STEPS_IN_FLIGHT_MAX];
}

/* What the oldest step gave. */
struct delivery {
    void (*on_finish)(struct delivery *delivery, const struct sequence *sequence, int64_t time_ns);
    int64_t input_tokens, output_tokens;
};

void scheduler_end_step(struct scheduler *scheduler, struct delivery *delivery);

/* The rest is for the models. */

/* Tokens to compute before it gives another. */
static inline int32_t sequence_backlog(const struct sequence *sequence)
{
    return sequence->call.input_tokens + sequence->promised - sequence->computed;
}

static inline bool sequence_is_decoding(const struct sequence *sequence)
{
    return sequence->promised > 0 && sequence_backlog(sequence) == 1;
}

/* Whether it belongs in no further step. */
static inline bool sequence_is_done(const struct scheduler *scheduler,
                                    const struct sequence *sequence)
{
    return sequence->is_finished ||
           (!scheduler->engine->overshoots && sequence->promised >= sequence->call.output_tokens);
}

/* The blocks that it lacks for so many more tokens. */
static inline int32_t scheduler_blocks_for(const struct scheduler *scheduler,
                                           const struct sequence *sequence, int32_t tokens)
{
    int64_t lacking = (int64_t)sequence->computed + tokens -
                      (int64_t)(sequence->blocks + sequence->shared_blocks) * scheduler->block_size;

    return lacking > 0 ? (int32_t)((lacking - 1) / scheduler->block_size + 1) : 0;
}

/* The tokens that a running sequence would take in a step, drafts included. */
int32_t scheduler_wanted_tokens(struct scheduler *scheduler, const struct sequence *sequence);

/* Sets a waiting sequence's `computed` to what the prefix cache has of it. */
void scheduler_look_up(const struct scheduler *scheduler, struct sequence *sequence);

/* Puts a sequence in the step, admitting it if it waits. Its blocks are free. */
void scheduler_run(struct scheduler *scheduler, struct planned_step *step,
                   struct sequence *sequence, int32_t tokens);

/* Sends a running sequence back to the head or the tail of the queue. */
void scheduler_preempt(struct scheduler *scheduler, size_t index, bool goes_first);

/* Marks a running sequence for the next sweep, as its finish does. */
static inline void scheduler_retire(struct scheduler *scheduler, struct sequence *sequence)
{
    scheduler->leaving_count += !sequence->is_leaving;
    sequence->is_leaving = true;
}

/* Drops those from `running`. True if there were any. */
bool scheduler_sweep(struct scheduler *scheduler);
