/*
 * A request's life. MindIE 3 tells it in httpReq, sendResponse and DecodeEnd; MindIE 2 may have no
 * sendResponse, and then a token is the end of a modelExec.
 */
#include <string.h>

#include "parts.h"
#include "proto/clock.h"

#define OWN_ID_PREFIX "endpoint_common_"

/* An answer that the HTTP thread has not taken after so long, it never will. */
#define DELIVERY_NS (100 * NS_PER_MS)

static struct npuprof_request_event event_of(const struct life *life,
                                             enum npuprof_request_kind kind, uint64_t time_ns)
{
    struct npuprof_request_event event = NPUPROF_REQUEST_EVENT_INIT;

    event.kind = kind;
    event.id = life->id;
    event.time_ns = time_ns;
    event.input_tokens = life->story.input_tokens;
    return event;
}

static void tell(struct translator *translator, const struct life *life,
                 enum npuprof_request_kind kind, uint64_t time_ns)
{
    struct npuprof_request_event event = event_of(life, kind, time_ns);

    translator->sink->request(life->process, &event);
}

static bool is_over(const struct life *life)
{
    return life->story.is_finished || life->story.is_probe || life->story.ended_ns;
}

static void derive_input_tokens(struct translator *translator, struct life *life, uint64_t time_ns)
{
    struct story *story = &life->story;

    if (story->input_tokens != NPUPROF_UNKNOWN || !story->arrived_ns || !story->prefilled_tokens)
        return;
    story->input_tokens = story->prefilled_tokens;
    translator_note(translator, life->process, DERIVED_INPUT_TOKENS);
    tell(translator, life, NPUPROF_REQUEST_UPDATED, time_ns);
}

static void release_tokens(struct translator *translator, struct life *life, uint32_t total)
{
    struct story *story = &life->story;

    if (!story->held_token_ns)
        return;
    derive_input_tokens(translator, life, story->held_token_ns);
    translator_note(translator, life->process, DERIVED_STEP_TOKENS);
    translator->sink->tokens(life->process, life->id, story->held_token_ns,
                             tokens_take(translator, &story->progress, total));
    story->held_token_ns = 0;
    story->has_tokens = true;
}

static void end(struct translator *translator, struct life *life, uint64_t time_ns)
{
    if (is_over(life))
        return;
    life->story.ended_ns = time_ns;
    TAILQ_INSERT_TAIL(&translator->ending, life, by_end);
}

static void stop_waiting(struct translator *translator, struct life *life)
{
    if (life->story.ended_ns)
        TAILQ_REMOVE(&translator->ending, life, by_end);
    life->story.ended_ns = 0;
    life->story.is_finished = true;
}

/* Of a request that has ended. */
static void finish(struct translator *translator, struct life *life, uint32_t output_tokens,
                   const char *reason)
{
    release_tokens(translator, life, output_tokens);

    struct npuprof_request_event event =
        event_of(life, NPUPROF_REQUEST_FINISHED, life->story.ended_ns);
    event.output_tokens = output_tokens;
    event.reason = reason;
    translator->sink->request(life->process, &event);
    stop_waiting(translator, life);
}

void life_settle(struct translator *translator, struct life *life, uint64_t now_ns)
{
    struct story *story = &life->story;

    if (!story->ended_ns) {
        release_tokens(translator, life, NPUPROF_UNKNOWN);
    } else if (!story->arrived_ns) {
        finish(translator, life, NPUPROF_UNKNOWN, NULL); /* partial in any case */
    } else if (story->was_delivered || !translator->has_deliveries) {
        translator_note(translator, life->process, DERIVED_OUTPUT_TOKENS);
        finish(translator, life, NPUPROF_UNKNOWN, NULL);
    } else if (now_ns >= story->ended_ns + DELIVERY_NS) {
        /* An abort is announced as a last response, which has no token. */
        if (story->held_token_ns == story->ended_ns)
            story->held_token_ns = 0;
        translator_note(translator, life->process, DERIVED_ABORT);
        finish(translator, life, NPUPROF_UNKNOWN, "abort");
    } else {
        stop_waiting(translator, life); /* too early to tell, so it stays partial */
    }
}

/* The id of a request that is over now names a new one. */
static void begin(struct translator *translator, struct life *life)
{
    if (!is_over(life))
        return;
    life_settle(translator, life, UINT64_MAX);
    life->story = (struct story){ .input_tokens = NPUPROF_UNKNOWN };
}

static void read_input_tokens(const struct message *message, struct life *life)
{
    uint32_t count = datum_count(message_field(message, "recvTokenSize"));

    if (count != NPUPROF_UNKNOWN)
        life->story.input_tokens = count;
}

/* In MindIE 3 this lies within httpReq, and so is heard first. */
void life_on_encode(struct translator *translator, const struct message *message,
                    const struct entrant *entrant, struct life *life)
{
    begin(translator, life);
    read_input_tokens(message, life);
    if (life->story.arrived_ns)
        tell(translator, life, NPUPROF_REQUEST_SUBMITTED, message->event->end_ns);
}

void life_on_arrival(struct translator *translator, const struct message *message,
                     const struct entrant *entrant, struct life *life)
{
    begin(translator, life);
    read_input_tokens(message, life);
    life->story.arrived_ns = message->event->start_ns;
    tell(translator, life, NPUPROF_REQUEST_ARRIVED, life->story.arrived_ns);
    if (message->event->end_ns > life->story.arrived_ns) /* MindIE 3's covers the tokenizing */
        tell(translator, life, NPUPROF_REQUEST_SUBMITTED, message->event->end_ns);
}

void life_on_remote_arrival(struct translator *translator, const struct message *message,
                            const struct entrant *entrant, struct life *life)
{
    life_on_arrival(translator, message, entrant, life);
    life->story.is_remote = true;
}

/* A health check has an id of the server's own, and enters the queue without having arrived. */
void life_on_enqueue(struct translator *translator, const struct message *message,
                     const struct entrant *entrant, struct life *life)
{
    struct story *story = &life->story;

    story->is_probe = strncmp(life->id, OWN_ID_PREFIX, strlen(OWN_ID_PREFIX)) == 0 &&
                      message_field(message, "status").kind == DATUM_TEXT && !story->is_known &&
                      mindie_has_domain(translator->domains, "Request");
    /* A decode node has it enter `running`, once its KV cache is there. */
    if (story->arrived_ns && !story->was_scheduled && !story->is_remote && !is_over(life))
        tell(translator, life, NPUPROF_REQUEST_QUEUED, message->event->end_ns);
}

void life_on_execution(struct translator *translator, const struct message *message,
                       const struct entrant *entrant, struct life *life)
{
    translator->has_executions = true;
    steps_note_answer(translator, life, message->event->end_ns);
    if (translator->has_responses || is_over(life))
        return;

    /* A further chunk of the prompt shows that the one before gave no token. */
    if (life->story.has_tokens || !steps_is_prefill(message, entrant, life))
        release_tokens(translator, life, NPUPROF_UNKNOWN);
    life->story.held_token_ns = message->event->end_ns;
}

static void report_pull(struct translator *translator, struct life *life, uint64_t time_ns)
{
    struct npuprof_request_event event = event_of(life, NPUPROF_REQUEST_UPDATED, time_ns);

    event.remote_kv_ns = time_ns - life->story.arrived_ns;
    translator->sink->request(life->process, &event);
}

void life_on_response(struct translator *translator, const struct message *message,
                      const struct entrant *entrant, struct life *life)
{
    uint64_t time_ns = message->event->end_ns;

    translator->has_responses = true;
    if (!translator->has_executions)
        steps_note_answer(translator, life, time_ns);
    if (is_over(life))
        return;

    if (life->story.is_remote && !life->story.was_scheduled)
        report_pull(translator, life, time_ns);
    else
        life->story.held_token_ns = time_ns;
    if (datum_count(message_field(message, "endFlag")) == 1)
        end(translator, life, time_ns);
    else
        release_tokens(translator, life, NPUPROF_UNKNOWN);
}

/* The last output has reached the HTTP thread. */
void life_on_delivery(struct translator *translator, const struct message *message,
                      const struct entrant *entrant, struct life *life)
{
    uint32_t output_tokens = datum_count(message_field(message, "replyTokenSize"));

    /* From before the window, in MindIE 2: the engine's events have it under its number. */
    if (!life->story.arrived_ns && !life->story.was_scheduled && !life->story.held_token_ns &&
        !life->story.has_tokens)
        return;
    translator->has_deliveries = life->story.was_delivered = true;
    read_input_tokens(message, life);
    end(translator, life, message->event->end_ns);
    if (life->story.ended_ns && output_tokens != NPUPROF_UNKNOWN)
        finish(translator, life, output_tokens, NULL);
}

/* Without a count, it says only that the handler returned: a stream's does so at once. */
void life_on_http_end(struct translator *translator, const struct message *message,
                      const struct entrant *entrant, struct life *life)
{
    uint32_t output_tokens = datum_count(message_field(message, "replyTokenSize"));

    if (output_tokens != NPUPROF_UNKNOWN && (output_tokens > 0 || life->story.ended_ns))
        life_on_delivery(translator, message, entrant, life);
}

/* A prefill node's part is done. */
void life_on_handover(struct translator *translator, const struct message *message,
                      const struct entrant *entrant, struct life *life)
{
    end(translator, life, message->event->end_ns);
    if (life->story.ended_ns)
        finish(translator, life, NPUPROF_UNKNOWN, NULL);
}

/* It stays preempted until it next decodes. */
void life_preempt(struct translator *translator, struct life *life, uint64_t time_ns)
{
    if (!is_over(life) && !life->story.is_preempted)
        tell(translator, life, NPUPROF_REQUEST_PREEMPTED, time_ns);
    life->story.is_preempted = true;
}

void life_on_swap(struct translator *translator, const struct message *message,
                  const struct entrant *entrant, struct life *life)
{
    life_preempt(translator, life, message->event->end_ns);
}

static bool enters_state(const struct message *message, const char *key)
{
    return datum_count(message_field(message, key)) == 1;
}

/* MindIE 2 numbers the states: 4 is swapped, 5 to be recomputed, 7 ended, 8 stopped. */
void life_on_state(struct translator *translator, const struct message *message,
                   const struct entrant *entrant, struct life *life)
{
    if (enters_state(message, "4+") || enters_state(message, "5+"))
        life_preempt(translator, life, message->event->end_ns);
    if (enters_state(message, "8+") || (enters_state(message, "7+") && !life->story.arrived_ns))
        end(translator, life, message->event->end_ns);
}
