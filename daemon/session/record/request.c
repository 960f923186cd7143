#include "session/record/request.h"

#include <sys/param.h>

#include "base/text.h"

#define RECENT_STEPS 128
#define STRIDE_MAX 16 /* pipeline stages */

struct pending_request *request_new(int64_t row, const struct mention *mention)
{
    struct pending_request *request = malloc(sizeof(*request) + mention->id_size);

    if (!request)
        return NULL;
    *request = (struct pending_request){
        .row = row,
        .instance = mention->instance,
        .since_ns = UNKNOWN,
        .arrived_ns = UNKNOWN,
        .submitted_ns = UNKNOWN,
        .queued_ns = UNKNOWN,
        .scheduled_ns = UNKNOWN,
        .first_token_ns = UNKNOWN,
        .last_token_ns = UNKNOWN,
        .finished_ns = UNKNOWN,
        .first_seen_ns = mention->time_ns,
        .stated_tokens = UNKNOWN,
        .input_tokens = UNKNOWN,
        .cached_tokens = UNKNOWN,
        .remote_kv_ns = UNKNOWN,
        .others_joined_ns = UNKNOWN,
        .id_size = mention->id_size,
    };
    memcpy(request->id, mention->id, mention->id_size);
    return request;
}

void request_free(struct pending_request *request)
{
    free(request->recent);
    free(request->reason);
    free(request->caller_id);
    free(request);
}

static void keep_earliest(int64_t *kept_ns, int64_t time_ns)
{
    if (*kept_ns == UNKNOWN || time_ns < *kept_ns)
        *kept_ns = time_ns;
}

static void keep_known(int64_t *kept, int64_t value)
{
    if (value != UNKNOWN)
        *kept = value;
}

static void keep_text(char **kept, const char *text, size_t size)
{
    if (!size)
        return;
    free(*kept);
    *kept = text_copy(text, size);
}

static void note_reporter(struct pending_request *request, const struct mention *mention)
{
    keep_earliest(&request->first_seen_ns, mention->time_ns);
    if (mention->source != request->arrival_source)
        request->others_joined_ns = MAX(request->others_joined_ns, mention->source_joined_ns);
}

/* The engine ran past the end that the client saw: forget the steps after that. */
static void trim_tokens(struct pending_request *request)
{
    int64_t steps = request->logged_steps, oldest = MAX(steps - RECENT_STEPS, 0);

    if (request->counted_tokens <= request->stated_tokens || !steps)
        return;
    request->counted_tokens = request->stated_tokens;
    if (request->recent && !request->is_unordered) {
        while (steps - 1 > oldest &&
               request->recent[(steps - 2) % RECENT_STEPS].total >= request->stated_tokens)
            steps--;
        if (oldest == 0 || steps - 1 > oldest) {
            request->logged_steps = steps;
            request->last_token_ns = request->recent[(steps - 1) % RECENT_STEPS].time_ns;
            return;
        }
    }
    request->logged_steps = MIN(steps, request->stated_tokens);
    request->last_token_ns = UNKNOWN;
}

static void finish(struct pending_request *request, int64_t time_ns,
                   const struct request_news *news)
{
    if (!request->reason || news->output_tokens != UNKNOWN)
        keep_text(&request->reason, news->reason, news->reason_size);
    keep_earliest(&request->finished_ns, time_ns);
}

void request_apply(struct pending_request *request, const struct mention *mention,
                   const struct request_news *news)
{
    switch (news->event) {
    case REQUEST_ARRIVED:
        keep_earliest(&request->arrived_ns, mention->time_ns);
        request->arrival_source = mention->source;
        break;
    case REQUEST_SUBMITTED:
        keep_earliest(&request->submitted_ns, mention->time_ns);
        break;
    case REQUEST_QUEUED:
        keep_earliest(&request->queued_ns, mention->time_ns);
        break;
    case REQUEST_SCHEDULED:
        keep_earliest(&request->scheduled_ns, mention->time_ns);
        request->has_scheduled_event = true;
        break;
    case REQUEST_PREEMPTED:
        request->preemptions++;
        break;
    case REQUEST_FINISHED:
        finish(request, mention->time_ns, news);
        break;
    default:
        break;
    }
    keep_earliest(&request->first_seen_ns, mention->time_ns);
    keep_known(&request->input_tokens, news->input_tokens);
    keep_known(&request->cached_tokens, news->cached_tokens);
    keep_known(&request->remote_kv_ns, news->remote_kv_ns);
    keep_text(&request->caller_id, news->caller_id, news->caller_id_size);
    if (news->output_tokens != UNKNOWN) {
        request->stated_tokens = news->output_tokens;
        trim_tokens(request);
    }
}

static void remember_step(struct pending_request *request, int64_t time_ns)
{
    if (request->logged_steps == 0 && !request->recent)
        request->recent = malloc(RECENT_STEPS * sizeof(*request->recent));
    if (request->recent)
        request->recent[request->logged_steps % RECENT_STEPS] =
            (struct token_step){ time_ns, request->counted_tokens };
    request->logged_steps++;
}

int64_t request_add_tokens(struct pending_request *request, const struct mention *mention,
                           uint32_t count)
{
    int64_t time_ns = mention->time_ns;
    bool is_late = request_is_finished(request) && time_ns > request->finished_ns;

    note_reporter(request, mention);
    if (!count ||
        (request->stated_tokens != UNKNOWN && request->counted_tokens >= request->stated_tokens))
        return UNKNOWN;
    request->counted_tokens += count;

    /* Tokens reported after the finish came no later than it; alone, they tell only a count. */
    if (is_late && !request->logged_steps)
        return UNKNOWN;
    if (is_late)
        time_ns = request->finished_ns;

    request->is_unordered |= time_ns < request->last_token_ns;
    request->last_token_ns = MAX(request->last_token_ns, time_ns);
    keep_earliest(&request->first_token_ns, time_ns);
    remember_step(request, time_ns);
    return time_ns;
}

static bool continues(const struct batch_run *run, const struct turn *turn, int64_t stride)
{
    const struct turn *first = &run->first;
    int64_t length = first->sequence_length == UNKNOWN
                         ? UNKNOWN
                         : first->sequence_length + run->steps * first->tokens;

    return run->steps && turn->scheduler == first->scheduler &&
           turn->is_prefill == first->is_prefill && turn->tokens == first->tokens &&
           turn->sequence_length == length && stride > 0 && stride <= STRIDE_MAX &&
           turn->step == first->step + run->steps * stride;
}

bool request_add_turn(struct pending_request *request, const struct mention *mention,
                      const struct turn *turn)
{
    struct batch_run *run = &request->run;
    int64_t stride = run->steps == 1 ? turn->step - run->first.step : run->stride;

    note_reporter(request, mention);
    keep_earliest(&request->scheduled_ns, mention->time_ns);
    if (!continues(run, turn, stride))
        return false;
    run->stride = stride;
    run->steps++;
    run->is_dirty = true;
    return true;
}

void request_write_run(struct pending_request *request, struct writer *writer)
{
    struct batch_run *run = &request->run;

    if (run->is_dirty)
        writer_put(writer, "REPLACE INTO batch_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   INTEGER(run->row), INTEGER(request->row), INTEGER(run->first.scheduler),
                   INTEGER(run->first.step), INTEGER(run->stride), INTEGER(run->steps),
                   INTEGER(run->first.is_prefill), INTEGER(run->first.tokens),
                   INTEGER(run->first.sequence_length));
    run->is_dirty = false;
}

/* Whether the first token that was seen is its first: a process that joined late may have more. */
static bool start_was_seen(const struct pending_request *request)
{
    return request->arrived_ns != UNKNOWN &&
           (request->has_scheduled_event ||
            request->others_joined_ns <= MAX(request->arrived_ns, 0));
}

static const char *outcome(const struct pending_request *request)
{
    if (!start_was_seen(request) || request->arrived_ns < 0 || !request_is_finished(request))
        return "partial";
    if (request->reason && text_equal(request->reason, "abort"))
        return "aborted";
    return request->reason && text_equal(request->reason, "error") ? "failed" : "finished";
}

static int64_t output_tokens(const struct pending_request *request)
{
    bool is_whole = start_was_seen(request);

    if (is_whole && request->stated_tokens != UNKNOWN)
        return request->stated_tokens;
    if (request->counted_tokens)
        return request->counted_tokens;
    /* A reply always has a token, so there the engine did not tell. */
    return is_whole && !text_equal(outcome(request), "finished") ? 0 : UNKNOWN;
}

/* Several processes report the way to the queue. Kept in order, no stage of it is negative. */
static int64_t on_the_way(const struct pending_request *request, int64_t time_ns, int64_t next_ns)
{
    if (time_ns == UNKNOWN)
        return UNKNOWN;
    time_ns = MAX(time_ns, request->arrived_ns);
    return next_ns == UNKNOWN ? time_ns : MIN(time_ns, next_ns);
}

void request_write(const struct pending_request *request, struct writer *writer)
{
    bool is_whole = start_was_seen(request);
    int64_t queued_ns = on_the_way(request, request->queued_ns, request->scheduled_ns);
    int64_t submitted_ns = on_the_way(request, request->submitted_ns,
                                      queued_ns == UNKNOWN ? request->scheduled_ns : queued_ns);
    char name[RECORD_ID_MAX + 1];

    text_copy_to(name, sizeof(name), request->id, request->id_size);
    writer_put(writer,
               "REPLACE INTO request_rows VALUES "
               "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?)",
               INTEGER(request->row), INTEGER(request->instance), TEXT(name),
               TEXT(request->caller_id), TEXT(outcome(request)), TEXT(request->reason),
               INTEGER(request->arrived_ns), INTEGER(is_whole ? request->scheduled_ns : UNKNOWN),
               INTEGER(is_whole ? request->first_token_ns : UNKNOWN),
               INTEGER(request->last_token_ns), INTEGER(request->finished_ns),
               INTEGER(request->first_seen_ns), INTEGER(request->input_tokens),
               INTEGER(output_tokens(request)), INTEGER(request->cached_tokens),
               INTEGER(request->preemptions), INTEGER(request->remote_kv_ns),
               INTEGER(request->logged_steps), INTEGER(request->is_unordered),
               INTEGER(submitted_ns), INTEGER(queued_ns));
}
