/*
 * Each step has a budget of tokens. Running requests go first, oldest first; what is left admits
 * waiting ones, and a prompt that does not fit is prefilled in chunks. When the KV cache is full,
 * the youngest running request gives up its blocks, and later computes its tokens again.
 */
#include <npuprof.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

struct scheduler {
    const struct settings *settings;
    /*
     * Every request, oldest first, as four stretches: finished ones, then from `running` those that
     * hold KV blocks, from `waiting` those that have arrived, and from `unsent` the rest.
     */
    struct request **all, **running, **waiting, **unsent, **end;
    uint32_t free_blocks, reserved_blocks;
    uint64_t step, tokenizer_free_ns;
    uint64_t end_ns;    /* of the latest step */
    bool has_leftovers; /* requests that it did not finish */

    /* The step's batch: member i is running[i]. */
    struct npuprof_member *members;
    uint32_t size, tokens, drafts;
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

    return blocks_for(longest + settings->faults.long_tokens) <= settings->kv_blocks;
}

static struct npuprof_request_event event_for(const struct request *request, uint32_t kind)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;

    event.kind = kind;
    event.id = request->id;
    event.time_ns = clock_now();
    return event;
}

/* When the next request will have been tokenized, and have its KV cache from a prefill node. */
static uint64_t next_ready_ns(const struct scheduler *s)
{
    struct request *request = *s->unsent;
    uint64_t start_ns =
        request->sent_ns > s->tokenizer_free_ns ? request->sent_ns : s->tokenizer_free_ns;

    if (start_ns == UINT64_MAX)
        return UINT64_MAX;
    request->tokenized_ns = start_ns + 1000 * (uint64_t)s->settings->tokenize_us;
    return request->tokenized_ns + NS_PER_MS * s->settings->transfer_ms;
}

/* A request that came during the last step is seen only now, so its arrival is back-dated. */
static void receive(struct scheduler *s)
{
    for (; s->unsent < s->end && next_ready_ns(s) <= clock_now(); s->unsent++) {
        const struct request *request = *s->unsent;
        struct npuprof_request_event arrival = event_for(request, NPUPROF_REQUEST_ARRIVED);

        arrival.time_ns = request->sent_ns;
        arrival.input_tokens = request->input_tokens;
        arrival.cached_tokens = s->settings->cached_pct ? request->cached_tokens : NPUPROF_UNKNOWN;
        arrival.remote_kv_ns = NS_PER_MS * s->settings->transfer_ms;
        npuprof_request_record(&arrival);
        s->tokenizer_free_ns = request->tokenized_ns;
        if (s->settings->tokenize_us)
            npuprof_span_record(npuprof_intern("tokenize"), request->sent_ns, request->tokenized_ns,
                                &(struct npuprof_attribute){ npuprof_intern("request"),
                                                             NPUPROF_TEXT,
                                                             { .text = request->id } },
                                1);
    }
}

static uint32_t final_blocks(const struct request *request)
{
    return blocks_for(request->input_tokens + request->output_tokens);
}

static void release_blocks(struct scheduler *s, struct request *request)
{
    s->free_blocks += blocks_for(request->computed);
    s->reserved_blocks -= final_blocks(request);
    request->computed = 0;
}

static void preempt_youngest(struct scheduler *s)
{
    struct request *request = *--s->waiting;
    struct npuprof_request_event preemption = event_for(request, NPUPROF_REQUEST_PREEMPTED);

    release_blocks(s, request);
    request->preemptions++;
    npuprof_request_record(&preemption);
}

/* False if the KV cache has no room for the request's next tokens. */
static bool add_to_batch(struct scheduler *s, struct request *request)
{
    uint32_t known = request->computed ?: request->cached_tokens;
    uint32_t wanted = length(request) - known;
    uint32_t budget = s->settings->max_batched_tokens - s->tokens;
    uint32_t tokens = wanted < budget ? wanted : budget;
    uint32_t blocks = blocks_for(known + tokens) - blocks_for(request->computed);
    bool is_prefill = wanted > 1 + s->settings->draft_tokens || request->generated == 0;

    if (blocks > s->free_blocks)
        return false;
    s->free_blocks -= blocks;
    request->computed = known + tokens;
    if (!is_prefill && s->settings->draft_tokens) {
        tokens = 1 + s->settings->draft_tokens;
        s->drafts += s->settings->draft_tokens;
    }
    s->tokens += tokens;
    s->members[s->size++] = (struct npuprof_member){
        .id = request->id,
        .id_size = strlen(request->id),
        .tokens = tokens,
        .sequence_length = request->computed,
        .is_prefill = is_prefill,
    };
    return true;
}

static bool batch_has_room(const struct scheduler *s)
{
    return s->size < s->settings->max_seqs && s->tokens < s->settings->max_batched_tokens;
}

/* Only a request whose every token fits is admitted, or it would be preempted at once. */
static bool can_admit(const struct scheduler *s, const struct request *request)
{
    if (s->settings->reserves_kv)
        return s->reserved_blocks + final_blocks(request) <= s->settings->kv_blocks;
    return blocks_for(length(request)) <= s->free_blocks;
}

static void schedule(struct scheduler *s)
{
    s->size = s->tokens = s->drafts = 0;
    while (batch_has_room(s) && s->running + s->size < s->waiting)
        if (!add_to_batch(s, s->running[s->size]))
            preempt_youngest(s);

    while (batch_has_room(s) && s->waiting < s->unsent && can_admit(s, *s->waiting)) {
        s->reserved_blocks += final_blocks(*s->waiting);
        add_to_batch(s, *s->waiting++);
    }
}

/* Gives the batch's handle. */
static uint64_t execute(struct scheduler *s)
{
    const struct settings *settings = s->settings;
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;
    uint32_t used =
        settings->reserves_kv ? s->reserved_blocks : settings->kv_blocks - s->free_blocks;

    batch.start_ns = clock_now();
    batch.engine_step = ++s->step;
    batch.running = s->waiting - s->running;
    batch.waiting = s->unsent - s->waiting;
    batch.kv_blocks = settings->kv_blocks;
    batch.kv_usage = (double)used / settings->kv_blocks;
    batch.draft_tokens = settings->draft_tokens ? s->drafts : NPUPROF_UNKNOWN;

    uint64_t handle = npuprof_batch_begin(&batch, s->members, s->size);
    s->end_ns = ranks_forward(settings, &(struct load){ s->step, s->tokens, s->has_leftovers });
    return handle;
}

/* Moves it to the finished stretch, and leaves the younger ones where they are. */
static void retire(struct scheduler *s, struct request **place)
{
    struct request *request = *place;

    release_blocks(s, request);
    memmove(s->running + 1, s->running, (place - s->running) * sizeof(struct request *));
    *s->running++ = request;
}

static void give_tokens(struct scheduler *s, struct request **place, uint32_t count,
                        uint64_t time_ns)
{
    struct request *request = *place;
    uint32_t left = request->output_tokens - request->generated;
    struct npuprof_output output = { request->id, strlen(request->id),
                                     count < left ? count : left };

    request->generated += output.tokens;
    npuprof_tokens_record(time_ns, &output, 1);
    if (request->generated == request->output_tokens) {
        struct npuprof_request_event finish = event_for(request, NPUPROF_REQUEST_FINISHED);

        finish.time_ns = time_ns;
        finish.reason = "length";
        npuprof_request_record(&finish);
        retire(s, place);
    }
    load_receive_tokens(s->settings, request, output.tokens, time_ns);
}

static void finish_step(struct scheduler *s, uint64_t handle)
{
    struct request **first = s->running;
    uint64_t end_ns = s->end_ns;
    uint32_t accepted = 0;

    for (uint32_t i = 0; i < s->size; i++) {
        uint32_t drafts = s->members[i].is_prefill ? 0 : s->settings->draft_tokens;
        uint32_t extra = faults_accept_drafts(s->settings, drafts);

        accepted += extra;
        if (first[i]->computed == length(first[i])) /* or more chunks are to come */
            give_tokens(s, &first[i], 1 + extra, end_ns);
    }
    npuprof_batch_end(handle, end_ns, s->settings->draft_tokens ? accepted : NPUPROF_UNKNOWN);
    s->has_leftovers = s->running < s->unsent;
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
            clock_wait_until(next_ready_ns(&s));
        receive(&s);

        uint64_t start_ns = clock_now(), previous_end_ns = s.end_ns;
        schedule(&s);
        npuprof_span_record(schedule_span, start_ns, clock_now(), NULL, 0);
        finish_step(&s, execute(&s));

        /* In virtual time a step's outcome can be reported before it ends. */
        clock_wait_until((settings->schedules_ahead ? previous_end_ns : s.end_ns) +
                         1000 * (uint64_t)settings->faults.host_us);
    }
    free(s.all);
    free(s.members);
}
