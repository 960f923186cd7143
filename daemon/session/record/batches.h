/* Batches, from their beginning to their end. Several may be in flight. */
#pragma once

#include "base/vector.h"
#include "session/record/requests.h"

/* Counts may be UNKNOWN, and the usage NAN. */
struct batch_state {
    int64_t engine_step, running, waiting, kv_blocks, draft_tokens, is_graph;
    double kv_usage;
    enum hold held_by;
};

struct pending_batch {
    int64_t source;
    uint64_t handle;
    int64_t scheduler, step, id;
    int64_t start_ns, end_ns;
    int64_t prefill_size, decode_size, prefill_tokens, decode_tokens, context_tokens;
    int64_t accepted_tokens;
    struct batch_state state;
    bool is_written;
};

struct step_counter {
    int64_t source, number, steps;
};

struct batches {
    struct writer *writer;
    struct requests *requests;
    int64_t count;
    VECTOR(struct step_counter) schedulers;
    VECTOR(struct pending_batch) in_flight; /* oldest first */
};

/* How many batches this scheduler has begun. */
int64_t batches_steps(const struct batches *batches, int64_t source, uint32_t scheduler);

/* Valid until another begins or ends. NULL past the limit on schedulers, and without memory. */
struct pending_batch *batches_begin(struct batches *batches, int64_t source, uint32_t scheduler,
                                    uint64_t handle, int64_t start_ns,
                                    const struct batch_state *state);
void batches_add_member(struct batches *batches, struct pending_batch *batch,
                        const struct request_ref *ref, int64_t tokens, int64_t sequence_length,
                        bool is_prefill);
/* Returns the batch's step, or 0 if no such batch is in flight. */
int64_t batches_end(struct batches *batches, int64_t source, uint64_t handle, int64_t end_ns,
                    int64_t accepted_tokens);

/* Writes those in flight too: a stalled engine shows as a batch with no end. */
void batches_flush(struct batches *batches);
void batches_clear(struct batches *batches);
