/*
 * Each step has a budget of tokens. Running requests go first, oldest first; what is left admits
 * waiting ones, and a prompt that does not fit is prefilled in chunks. When the KV cache is full,
 * the youngest running request gives up its blocks, and later computes its tokens again.
 */
#include <npuprof.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

#define BLOCK_TOKENS 16

struct scheduler {
    const struct settings *settings;
    /*
     * Every request, oldest first, as four stretches: finished ones, then from `running` those that
     * hold KV blocks, from `waiting` those that have arrived, and from `unsent` the rest.
     */
    struct request **all, **running, **waiting, **unsent, **end;
    uint32_t free_blocks;
    uint64_t step;

    /* The step's batch: member i is running[i]. */
    struct npuprof_member *members;
    uint32_t size, tokens;
};

static uint32_t blocks_for(uint32_t tokens)
{
    return (tokens + BLOCK_TOKENS - 1) / BLOCK_TOKENS;
}

static uint32_t length(const struct request *request)
{
    return request->input_tokens + request->generated;
}

bool scheduler_can_serve(const struct settings *settings)
{
    uint32_t longest = (settings->input_tokens + settings->output_tokens) * 3 / 2 + 2;

    return blocks_for(longest) <= settings->kv_blocks;
}

/* A request that came during the last step is seen only now, so its arrival is back-dated. */
static void receive(struct scheduler *s)
{
    for (; s->unsent < s->end && (*s->unsent)->sent_ns <= npuprof_now(); s->unsent++) {
        struct npuprof_request_event arrival = NPUPROF_REQUEST_EVENT_INIT;

        arrival.kind = NPUPROF_REQUEST_ARRIVED;
        arrival.id = (*s->unsent)->id;
        arrival.time_ns = (*s->unsent)->sent_ns;
        arrival.input_tokens = (*s->unsent)->input_tokens;
        npuprof_request_record(&arrival);
    }
}

static void release_blocks(struct scheduler *s, struct request *request)
{
    s->free_blocks += blocks_for(request->computed);
    request->computed = 0;
}

static void preempt_youngest(struct scheduler *s)
{
    struct request *request = *--s->waiting;

    release_blocks(s, request);
    request->preemptions++;
    npuprof_request_preempted(request->id);
}

/* False if the KV cache has no room for the request's next tokens. */
static bool add_to_batch(struct scheduler *s, struct request *request)
{
    uint32_t wanted = length(request) - request->computed;
    uint32_t budget = s->settings->max_batched_tokens - s->tokens;
    uint32_t tokens = wanted < budget ? wanted : budget;
    uint32_t blocks = blocks_for(request->computed + tokens) - blocks_for(request->computed);

    if (blocks > s->free_blocks)
        return false;
    s->free_blocks -= blocks;
    s->tokens += tokens;
    request->computed += tokens;
    s->members[s->size++] = (struct npuprof_member){
        .id = request->id,
        .id_size = strlen(request->id),
        .tokens = tokens,
        .sequence_length = request->computed,
        .is_prefill = wanted > 1 || request->generated == 0,
    };
    return true;
}

static bool batch_has_room(const struct scheduler *s)
{
    return s->size < s->settings->max_seqs && s->tokens < s->settings->max_batched_tokens;
}

static void schedule(struct scheduler *s)
{
    s->size = s->tokens = 0;
    while (batch_has_room(s) && s->running + s->size < s->waiting)
        if (!add_to_batch(s, s->running[s->size]))
            preempt_youngest(s);

    /* Only a request whose every token fits is admitted, or it would be preempted at once. */
    while (batch_has_room(s) && s->waiting < s->unsent &&
           blocks_for(length(*s->waiting)) <= s->free_blocks)
        add_to_batch(s, *s->waiting++);
}

static void execute(struct scheduler *s)
{
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;

    batch.engine_step = ++s->step;
    batch.running = s->waiting - s->running;
    batch.waiting = s->unsent - s->waiting;
    batch.kv_blocks = s->settings->kv_blocks;
    batch.kv_usage = 1 - (double)s->free_blocks / s->settings->kv_blocks;

    uint64_t handle = npuprof_batch_begin(&batch, s->members, s->size);
    ranks_forward(s->tokens);
    npuprof_batch_end(handle, 0, NPUPROF_UNKNOWN);
}

/* Moves it to the finished stretch, and leaves the younger ones where they are. */
static void retire(struct scheduler *s, struct request **place)
{
    struct request *request = *place;

    release_blocks(s, request);
    memmove(s->running + 1, s->running, (place - s->running) * sizeof(struct request *));
    *s->running++ = request;
}

static void emit_tokens(struct scheduler *s)
{
    for (struct request **place = s->running, **end = place + s->size; place < end; place++) {
        struct request *request = *place;

        if (request->computed < length(request))
            continue; /* more chunks to come */
        request->generated++;
        npuprof_request_tokens(request->id, 1);
        if (request->generated == request->output_tokens) {
            npuprof_request_finished(request->id, "length");
            retire(s, place);
        }
        load_receive_token(request);
    }
}

void scheduler_serve(const struct settings *settings, struct request *requests)
{
    struct scheduler s = {
        .settings = settings,
        .all = allocate(settings->requests, sizeof(struct request *)),
        .members = allocate(settings->max_seqs, sizeof(*s.members)),
        .free_blocks = settings->kv_blocks,
    };
    uint32_t schedule_span = npuprof_intern("schedule");

    s.running = s.waiting = s.unsent = s.all;
    for (s.end = s.all; s.end < s.all + settings->requests; s.end++)
        *s.end = requests++;

    while (s.running < s.end) {
        if (s.running == s.unsent)
            sleep_until((*s.unsent)->sent_ns);
        receive(&s);
        npuprof_span_begin(schedule_span);
        schedule(&s);
        npuprof_span_end();
        execute(&s);
        emit_tokens(&s);
    }
    free(s.all);
    free(s.members);
}
