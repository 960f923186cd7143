/* Batches, and the scheduler's gauges. MindIE marks no batch's end, so its answers do. */
#include <stdio.h>
#include <string.h>

#include "parts.h"

enum batch_type {
    BATCH_PREFILL,
    BATCH_DECODE
};

static const char *const gauge_names[GAUGE_COUNT] = {
    [GAUGE_FREE_BLOCKS] = "mindie.kv_free_blocks",
    [GAUGE_FREE_HOST_BLOCKS] = "mindie.kv_free_host_blocks",
    [GAUGE_WAITING] = "mindie.waiting",
    [GAUGE_RUNNING] = "mindie.running",
    [GAUGE_SWAPPED] = "mindie.swapped",
};

/* NULL if the thread is none, and `may_add` does not make it one. */
static struct scheduler *find_scheduler(struct translator *translator, uint32_t tid, bool may_add)
{
    for (uint32_t i = 0; i < translator->scheduler_count; i++)
        if (translator->schedulers[i].tid == tid)
            return &translator->schedulers[i];
    if (!may_add || translator->scheduler_count == SCHEDULERS_MAX)
        return NULL;

    struct scheduler *scheduler = &translator->schedulers[translator->scheduler_count];
    *scheduler = (struct scheduler){
        .number = translator->scheduler_count++,
        .tid = tid,
        .waiting = NPUPROF_UNKNOWN,
        .running = NPUPROF_UNKNOWN,
    };
    return scheduler;
}

/* MindIE repeats its gauges for every request of every step. Only changes are kept. */
static void set_gauge(struct translator *translator, const struct message *message,
                      uint32_t dp_rank, enum gauge gauge, uint32_t value)
{
    char name[64];

    if (value == NPUPROF_UNKNOWN || value == translator->gauges[dp_rank][gauge])
        return;
    translator->gauges[dp_rank][gauge] = value;
    if (dp_rank)
        snprintf(name, sizeof(name), "%s.dp%u", gauge_names[gauge], dp_rank);
    translator->sink->counter(message->event->process, dp_rank ? name : gauge_names[gauge],
                              message->event->end_ns, value);
}

void steps_on_cache(struct translator *translator, const struct message *message)
{
    uint32_t scope = datum_count(message_field(message, "scope#dp"));
    uint32_t dp_rank = scope == NPUPROF_UNKNOWN ? 0 : scope;

    if (dp_rank >= SCHEDULERS_MAX)
        return;

    struct scheduler *scheduler = find_scheduler(translator, message->event->tid, dp_rank > 0);
    if (scheduler)
        scheduler->dp_rank = dp_rank;
    set_gauge(translator, message, dp_rank, GAUGE_FREE_BLOCKS,
              datum_count(message_field(message, "deviceBlock")));
    set_gauge(translator, message, dp_rank, GAUGE_FREE_HOST_BLOCKS,
              datum_count(message_field(message, "hostBlock")));
}

void steps_on_queue(struct translator *translator, const struct message *message)
{
    struct scheduler *scheduler = find_scheduler(translator, message->event->tid, true);
    struct datum status = message_field(message, "status");
    uint32_t size = datum_count(message_field(message, "QueueSize"));

    if (!scheduler)
        return;
    if (datum_is(status, "waiting"))
        set_gauge(translator, message, scheduler->dp_rank, GAUGE_WAITING,
                  scheduler->waiting = size);
    else if (datum_is(status, "running"))
        set_gauge(translator, message, scheduler->dp_rank, GAUGE_RUNNING,
                  scheduler->running = size);
    else if (datum_is(status, "swapped"))
        set_gauge(translator, message, scheduler->dp_rank, GAUGE_SWAPPED, size);
}

static struct flight *flight_of(struct scheduler *scheduler, uint64_t number)
{
    return &scheduler->flights[number % IN_FLIGHT_MAX];
}

/* With no time, it answered nobody: it held only the middle of a prompt, or its end is unknown. */
static void land_oldest(struct translator *translator, struct scheduler *scheduler,
                        uint64_t time_ns)
{
    const struct flight *flight = flight_of(scheduler, scheduler->ended++);

    if (!translator->has_executions)
        translator_note(translator, flight->process, DERIVED_BATCH_END);
    if (time_ns || flight->continued_ns)
        translator->sink->batch_end(flight->process, flight->handle,
                                    time_ns ?: flight->continued_ns);
}

static uint64_t take_awaited(struct story *story)
{
    uint64_t oldest = story->awaited[0];

    memmove(story->awaited, story->awaited + 1, --story->awaited_count * sizeof(oldest));
    return oldest;
}

void steps_note_answer(struct translator *translator, struct life *life, uint64_t time_ns)
{
    struct story *story = &life->story;

    if (!story->awaited_count)
        return;

    struct scheduler *scheduler = &translator->schedulers[story->scheduler];
    for (uint64_t batch = take_awaited(story); scheduler->ended <= batch;)
        land_oldest(translator, scheduler, scheduler->ended == batch ? time_ns : 0);
}

/* For the batch that is about to begin. */
static void await(struct story *story, struct scheduler *scheduler, bool is_prefill,
                  uint64_t time_ns)
{
    if (story->scheduler != scheduler->number)
        story->awaited_count = 0;
    /* Of a prompt's chunks, only the last is answered. */
    while (story->awaited_count > (is_prefill ? 0 : LIFE_BATCHES_MAX - 1)) {
        uint64_t batch = take_awaited(story);

        if (is_prefill && batch >= scheduler->ended)
            flight_of(scheduler, batch)->continued_ns = time_ns;
    }
    story->scheduler = scheduler->number;
    story->awaited[story->awaited_count++] = scheduler->begun;
}

bool steps_is_prefill(const struct message *message, const struct entrant *entrant,
                      const struct life *life)
{
    uint32_t type = entrant->type != NPUPROF_UNKNOWN
                        ? entrant->type
                        : datum_count(message_field(message, "batchType"));

    if (type == BATCH_PREFILL || type == BATCH_DECODE)
        return type == BATCH_PREFILL;
    if (life->story.is_remote)
        return false;
    if (entrant->outputs_so_far != NPUPROF_UNKNOWN)
        return entrant->outputs_so_far == 0;
    return life->story.arrived_ns && !life->story.was_scheduled;
}

/* Of a chunk it is unknown: the prefix cache may have supplied some of the prompt. */
static uint32_t sequence_length(const struct entrant *entrant, const struct story *story,
                                const struct npuprof_member *member)
{
    if (story->input_tokens == NPUPROF_UNKNOWN || entrant->outputs_so_far == NPUPROF_UNKNOWN)
        return NPUPROF_UNKNOWN;

    uint32_t whole = story->input_tokens + entrant->outputs_so_far;
    return !member->is_prefill || story->prefilled_tokens >= story->input_tokens ? whole
                                                                                 : NPUPROF_UNKNOWN;
}

static struct npuprof_member join(struct translator *translator, const struct message *message,
                                  const struct entrant *entrant, struct life *life)
{
    struct story *story = &life->story;
    struct npuprof_member member = { life->id, strlen(life->id), entrant->tokens,
                                     .is_prefill = steps_is_prefill(message, entrant, life) };

    if (member.tokens == NPUPROF_UNKNOWN) {
        translator_note(translator, life->process, DERIVED_BATCH_TOKENS);
        member.tokens = member.is_prefill ? story->input_tokens : 1;
        if (member.tokens == NPUPROF_UNKNOWN)
            member.tokens = 0;
    }
    if (!member.is_prefill)
        story->is_preempted = false;
    else if (story->has_tokens)
        life_preempt(translator, life, message->event->end_ns); /* it is being recomputed */
    else
        story->prefilled_tokens += member.tokens;
    tokens_note_iter(translator, &story->progress, entrant->outputs_so_far);
    story->is_known = story->was_scheduled = true;
    member.sequence_length = sequence_length(entrant, story, &member);
    return member;
}

static size_t gather_members(struct translator *translator, const struct message *message,
                             struct scheduler *scheduler)
{
    struct datum rid = message_field(message, "rid");
    struct entrant entrant;
    size_t count = 0;

    while (count < MEMBERS_MAX && entrant_next(&rid, &entrant)) {
        struct life *life = ledger_enter(&translator->ledger, entrant.id, message->event->process);

        if (!life || life->story.is_probe)
            continue;
        translator->members[count] = join(translator, message, &entrant, life);
        await(&life->story, scheduler, translator->members[count++].is_prefill,
              message->event->end_ns);
    }
    return count;
}

static struct npuprof_batch describe_batch(const struct translator *translator,
                                           const struct scheduler *scheduler, uint64_t start_ns)
{
    uint32_t free_blocks = translator->gauges[scheduler->dp_rank][GAUGE_FREE_BLOCKS];
    struct npuprof_batch batch = NPUPROF_BATCH_INIT;

    batch.start_ns = start_ns;
    batch.scheduler = scheduler->number;
    batch.waiting = scheduler->waiting;
    batch.running = scheduler->running;
    batch.kv_blocks = translator->kv_blocks ?: NPUPROF_UNKNOWN;
    if (translator->kv_blocks && free_blocks <= translator->kv_blocks)
        batch.kv_usage = 1 - (double)free_blocks / translator->kv_blocks;
    return batch;
}

void steps_on_schedule(struct translator *translator, const struct message *message)
{
    const struct mindie_event *event = message->event;
    struct scheduler *scheduler = find_scheduler(translator, event->tid, true);

    if (!scheduler) {
        translator->sink->unreadable(event->process);
        return;
    }

    size_t count = gather_members(translator, message, scheduler);
    struct npuprof_batch batch = describe_batch(translator, scheduler, event->end_ns);
    scheduler->waiting = scheduler->running = NPUPROF_UNKNOWN;
    if (!count)
        return;
    if (scheduler->begun - scheduler->ended == IN_FLIGHT_MAX)
        land_oldest(translator, scheduler, 0);
    *flight_of(scheduler, scheduler->begun++) = (struct flight){
        .process = event->process,
        .handle = translator->sink->batch_begin(event->process, &batch, translator->members, count),
    };
}

/*
 * Only a synchronous worker states its blocks, and it waits for its device before and after the
 * span. When the launch ended is not told. Any other forward is a step on the host alone, as a
 * span.
 */
void steps_on_forward(struct translator *translator, const struct message *message)
{
    const struct mindie_event *event = message->event;
    struct npuprof_step step = NPUPROF_STEP_INIT;

    if (!event->is_span || message_field(message, "blocks").kind == DATUM_NONE)
        return;
    step.host_start_ns = step.device_start_ns = event->start_ns;
    step.host_end_ns = step.device_end_ns = event->end_ns;
    translator_note(translator, event->process, DERIVED_DEVICE_TIME);
    translator->sink->step(event->process, &step);
}
