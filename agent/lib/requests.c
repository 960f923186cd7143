/* Requests, their tokens, and the batches that they run in. */
#include <sys/param.h>

#include "producer.h"
#include "proto/hash.h"

#define ID_HASH_DIGITS 16

_Static_assert((int)NPUPROF_REQUEST_QUEUED == REQUEST_QUEUED && NPUPROF_UNKNOWN == RECORD_UNKNOWN &&
                   (int)NPUPROF_GRAPH_REPLAYED == GRAPH_REPLAYED &&
                   (int)NPUPROF_HOLD_POLICY == HOLD_POLICY,
               "these are passed through");

static struct record_stamp stamp(uint64_t time_ns)
{
    uint64_t now = monotonic_ns();

    return (struct record_stamp){ now, time_ns ?: now };
}

static size_t kept_size(size_t id_size)
{
    return MIN(id_size, RECORD_ID_MAX);
}

/* Long ids often differ only at their ends, so the hash keeps them apart. */
static void put_shortened_id(char *out, const char *id, size_t size)
{
    uint64_t hash = hash_bytes(0, id, size);

    out = mempcpy(out, id, RECORD_ID_MAX - ID_HASH_DIGITS - 1);
    *out++ = '~';
    for (int i = 0; i < ID_HASH_DIGITS; i++, hash >>= 4)
        *out++ = "0123456789abcdef"[hash & 0xf];
}

static void put_id(void *out, const char *id, size_t size)
{
    if (UNLIKELY(size > RECORD_ID_MAX))
        put_shortened_id(out, id, size);
    else if (size)
        memcpy(out, id, size);
}

static void write_request(struct producer *producer, const struct npuprof_request_event *event)
{
    size_t id_size = strlen(event->id), caller_id_size = strlen(event->caller_id ?: "");
    size_t reason_size = strnlen(event->reason ?: "", RECORD_REASON_MAX);
    size_t size = record_pad(sizeof(struct record_request) + kept_size(id_size) + reason_size +
                                 kept_size(caller_id_size),
                             RECORD_ALIGN);
    struct record_request *record = producer_reserve(producer, size);

    if (!record)
        return;
    *record = (struct record_request){
        .header = record_header(RECORD_REQUEST, size, event->kind),
        .stamp = stamp(event->time_ns),
        .remote_kv_ns = event->remote_kv_ns,
        .input_tokens = event->input_tokens,
        .output_tokens = event->output_tokens,
        .cached_tokens = event->cached_tokens,
        .id_size = kept_size(id_size),
        .reason_size = reason_size,
        .caller_id_size = kept_size(caller_id_size),
    };

    char *out = (char *)(record + 1);
    put_id(out, event->id, id_size);
    out = mempcpy(out + kept_size(id_size), event->reason ?: "", reason_size);
    put_id(out, event->caller_id, caller_id_size);
    producer_publish(producer, size);
}

void npuprof_request_record(const struct npuprof_request_event *given)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;
    struct producer *producer = producer_get(true);

    READ_SIZED(&event, given);
    if (event.kind == NPUPROF_REQUEST_ARRIVED || event.kind == NPUPROF_REQUEST_SCHEDULED)
        arena_note_activity(event.kind == NPUPROF_REQUEST_ARRIVED ? ACTIVITY_ARRIVALS
                                                                  : ACTIVITY_STEPS);
    if (!producer)
        return;
    if (event.id && event.kind < REQUEST_EVENT_COUNT)
        write_request(producer, &event);
    else
        producer_drop(producer, AGENT_DROP_INVALID);
}

static void record_simply(enum npuprof_request_kind kind, const char *id, uint32_t input_tokens,
                          const char *reason)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;

    event.kind = kind;
    event.id = id;
    event.input_tokens = input_tokens;
    event.reason = reason;
    npuprof_request_record(&event);
}

void npuprof_request_arrived(const char *id, uint32_t input_tokens)
{
    record_simply(NPUPROF_REQUEST_ARRIVED, id, input_tokens, NULL);
}

void npuprof_request_scheduled(const char *id)
{
    record_simply(NPUPROF_REQUEST_SCHEDULED, id, NPUPROF_UNKNOWN, NULL);
}

void npuprof_request_preempted(const char *id)
{
    record_simply(NPUPROF_REQUEST_PREEMPTED, id, NPUPROF_UNKNOWN, NULL);
}

void npuprof_request_finished(const char *id, const char *reason)
{
    record_simply(NPUPROF_REQUEST_FINISHED, id, NPUPROF_UNKNOWN, reason);
}

/* Reserves for a list whose items are `is_valid`, or counts the event as dropped. */
static void *reserve_list(struct producer *producer, uint64_t size, bool is_valid)
{
    if (is_valid)
        return producer_reserve(producer, size);
    producer_drop(producer, AGENT_DROP_INVALID);
    return NULL;
}

static size_t item_size(size_t fixed_size, size_t id_size)
{
    return fixed_size + record_pad(kept_size(id_size), 4);
}

void npuprof_tokens_record(uint64_t time_ns, const struct npuprof_output *outputs, size_t count)
{
    struct producer *producer = producer_get(true);
    uint64_t size = sizeof(struct record_tokens);
    bool is_valid = outputs || !count;

    arena_note_activity(ACTIVITY_STEPS);
    if (!producer)
        return;
    for (size_t i = 0; is_valid && i < count; i++) {
        size += item_size(sizeof(struct record_output), outputs[i].id_size);
        is_valid = outputs[i].id;
    }
    size = record_pad(size, RECORD_ALIGN);

    struct record_tokens *record = reserve_list(producer, size, is_valid);
    if (!record)
        return;
    *record = (struct record_tokens){ record_header(RECORD_TOKENS, size, count), stamp(time_ns) };

    char *out = (char *)(record + 1);
    for (const struct npuprof_output *output = outputs; count--; output++) {
        *(struct record_output *)out =
            (struct record_output){ output->tokens, kept_size(output->id_size) };
        put_id(out + sizeof(struct record_output), output->id, output->id_size);
        out += item_size(sizeof(struct record_output), output->id_size);
    }
    producer_publish(producer, size);
}

void npuprof_request_tokens(const char *id, uint32_t count)
{
    if (NPUPROF_GATE_IS_SET())
        npuprof_tokens_record(0, &(struct npuprof_output){ id, strlen(id ?: ""), count }, 1);
    else
        arena_note_activity(ACTIVITY_STEPS);
}

static void put_members(char *out, const struct npuprof_member *member, size_t count)
{
    for (; count--; member++) {
        *(struct record_member *)out = (struct record_member){
            .tokens = member->tokens,
            .sequence_length = member->sequence_length,
            .is_prefill = member->is_prefill,
            .id_size = kept_size(member->id_size),
        };
        put_id(out + sizeof(struct record_member), member->id, member->id_size);
        out += item_size(sizeof(struct record_member), member->id_size);
    }
}

uint64_t npuprof_batch_begin(const struct npuprof_batch *given,
                             const struct npuprof_member *members, size_t count)
{
    static _Atomic uint32_t batches;
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;
    struct producer *producer = producer_get(true);
    uint64_t size = sizeof(struct record_batch);
    bool is_valid = members || !count;

    arena_note_activity(ACTIVITY_STEPS);
    if (!producer)
        return 0;
    for (size_t i = 0; is_valid && i < count; i++) {
        size += item_size(sizeof(struct record_member), members[i].id_size);
        is_valid = members[i].id;
    }
    READ_SIZED(&batch, given);

    struct record_batch_hold hold = { batch.held_by };
    size = record_pad(size, RECORD_ALIGN) + (hold.held_by ? sizeof(hold) : 0);

    struct record_batch *record = reserve_list(producer, size, is_valid);
    if (!record)
        return 0;

    /* With the window in the handle, a batch from an earlier one cannot end in this one. */
    uint64_t handle = (uint64_t)producer->window << 32 |
                      atomic_fetch_add_explicit(&batches, 1, memory_order_relaxed);
    *record = (struct record_batch){
        .header = record_header(RECORD_BATCH, size, count),
        .stamp = stamp(batch.start_ns),
        .handle = handle,
        .engine_step = batch.engine_step,
        .kv_usage = batch.kv_usage,
        .scheduler = batch.scheduler,
        .running = batch.running,
        .waiting = batch.waiting,
        .kv_blocks = batch.kv_blocks,
        .draft_tokens = batch.draft_tokens,
        .graph_mode = batch.graph_mode,
    };
    put_members((char *)(record + 1), members, count);
    if (hold.held_by)
        memcpy((char *)record + size - sizeof(hold), &hold, sizeof(hold));
    producer_publish(producer, size);
    return handle;
}

void npuprof_batch_end(uint64_t handle, uint64_t time_ns, uint32_t accepted_tokens)
{
    struct producer *producer = handle ? producer_get(true) : NULL;

    if (!producer || handle >> 32 != producer->window)
        return;

    struct record_batch_end *record = producer_reserve(producer, sizeof(*record));
    if (!record)
        return;
    *record = (struct record_batch_end){
        record_header(RECORD_BATCH_END, sizeof(*record), accepted_tokens), stamp(time_ns), handle
    };
    producer_publish(producer, sizeof(*record));
}
