#include "session/record/batches.h"

#include <string.h>
#include <sys/param.h>

#define SCHEDULERS_MAX 4096
#define IN_FLIGHT_MAX 1024

static void write_batch(struct batches *batches, struct pending_batch *batch)
{
    const struct batch_state *state = &batch->state;

    writer_put(
        batches->writer,
        "INSERT INTO batch_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
        "NULL, nullif(?, 0)) "
        "ON CONFLICT DO UPDATE SET end_ns = ?5, accepted_tokens = ?16",
        INTEGER(batch->scheduler), INTEGER(batch->step), INTEGER(batch->id),
        INTEGER(batch->start_ns), INTEGER(batch->end_ns), INTEGER(batch->prefill_size),
        INTEGER(batch->decode_size), INTEGER(batch->prefill_tokens), INTEGER(batch->decode_tokens),
        INTEGER(batch->context_tokens), INTEGER(state->running), INTEGER(state->waiting),
        REAL(state->kv_usage), INTEGER(state->kv_blocks), INTEGER(state->draft_tokens),
        INTEGER(batch->accepted_tokens), INTEGER(state->is_graph), INTEGER(state->engine_step),
        INTEGER(state->held_by));
    batch->is_written = true;
}

static void complete(struct batches *batches, size_t index)
{
    struct pending_batch *batch = &batches->in_flight.items[index];

    write_batch(batches, batch);
    memmove(batch, batch + 1, (--batches->in_flight.count - index) * sizeof(*batch));
}

static struct step_counter *find_scheduler(const struct batches *batches, int64_t source,
                                           uint32_t number)
{
    VECTOR_FOREACH (scheduler, &batches->schedulers)
        if (scheduler->source == source && scheduler->number == number)
            return scheduler;
    return NULL;
}

static struct step_counter *add_scheduler(struct batches *batches, int64_t source, uint32_t number)
{
    if (batches->schedulers.count == SCHEDULERS_MAX ||
        !vector_push(&batches->schedulers, (struct step_counter){ source, number, 0 }))
        return NULL;
    writer_put(batches->writer, "INSERT INTO schedulers VALUES (?, ?, ?)",
               INTEGER((int64_t)batches->schedulers.count), INTEGER(source), INTEGER(number));
    return &batches->schedulers.items[batches->schedulers.count - 1];
}

int64_t batches_steps(const struct batches *batches, int64_t source, uint32_t number)
{
    const struct step_counter *scheduler = find_scheduler(batches, source, number);

    return scheduler ? scheduler->steps : 0;
}

struct pending_batch *batches_begin(struct batches *batches, int64_t source, uint32_t number,
                                    uint64_t handle, int64_t start_ns,
                                    const struct batch_state *state)
{
    struct step_counter *scheduler =
        find_scheduler(batches, source, number) ?: add_scheduler(batches, source, number);

    if (batches->in_flight.count == IN_FLIGHT_MAX)
        complete(batches, 0);
    if (!scheduler || !vector_reserve(&batches->in_flight, 1))
        return NULL;

    struct pending_batch *batch = &batches->in_flight.items[batches->in_flight.count++];
    *batch = (struct pending_batch){
        .source = source,
        .handle = handle,
        .scheduler = scheduler - batches->schedulers.items + 1,
        .step = ++scheduler->steps,
        .id = ++batches->count,
        .start_ns = start_ns,
        .end_ns = UNKNOWN,
        .accepted_tokens = UNKNOWN,
        .state = *state,
    };
    return batch;
}

void batches_add_member(struct batches *batches, struct pending_batch *batch,
                        const struct request_ref *ref, int64_t tokens, int64_t sequence_length,
                        bool is_prefill)
{
    bool is_context_known = sequence_length != UNKNOWN && batch->context_tokens != UNKNOWN;

    *(is_prefill ? &batch->prefill_size : &batch->decode_size) += 1;
    *(is_prefill ? &batch->prefill_tokens : &batch->decode_tokens) += tokens;
    batch->context_tokens = is_context_known ? batch->context_tokens + sequence_length : UNKNOWN;
    if (ref->id_size > 0)
        requests_join_batch(batches->requests, ref,
                            &(struct batch_share){ batch->scheduler, batch->step, tokens,
                                                   sequence_length, is_prefill });
}

int64_t batches_end(struct batches *batches, int64_t source, uint64_t handle, int64_t end_ns,
                    int64_t accepted_tokens)
{
    for (size_t i = batches->in_flight.count; i-- > 0;) {
        struct pending_batch *batch = &batches->in_flight.items[i];
        int64_t step = batch->step;

        if (batch->source != source || batch->handle != handle)
            continue;
        batch->end_ns = MAX(end_ns, batch->start_ns);
        batch->accepted_tokens = accepted_tokens;
        complete(batches, i);
        return step;
    }
    return 0;
}

void batches_flush(struct batches *batches)
{
    VECTOR_FOREACH (batch, &batches->in_flight)
        if (!batch->is_written)
            write_batch(batches, batch);
}

void batches_clear(struct batches *batches)
{
    vector_clear(&batches->schedulers);
    vector_clear(&batches->in_flight);
}
