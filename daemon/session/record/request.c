#include "session/record/request.h"

#include <sys/param.h>

#include "base/text.h"

#define RECENT_STEPS 128
#define STRIDE_MAX 16 /* pipeline stages */

struct pending_request *request_new(int64_t row, const struct request_ref *ref, int64_t since_ns)
{
    struct pending_request *request = malloc(sizeof(*request) + ref->id_size);

    if (!request)
        return NULL;
    *request = (struct pending_request){
        .row = row,
        .instance = ref->instance,
        .life = lifecycle_begin(ref->time_ns, since_ns),
        .cached_tokens = UNKNOWN,
        .remote_kv_ns = UNKNOWN,
        .id_size = ref->id_size,
    };
    memcpy(request->id, ref->id, ref->id_size);
    return request;
}

void request_free(struct pending_request *request)
{
    free(request->recent);
    free(request->reason);
    free(request->caller_id);
    free(request);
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

/* The engine ran past the end that the client saw: forget the steps after that. */
static void trim_steps(struct pending_request *request)
{
    struct lifecycle *life = &request->life;
    int64_t steps = request->logged_steps, oldest = MAX(steps - RECENT_STEPS, 0);

    if (request->recent && !request->is_unordered) {
        while (steps - 1 > oldest &&
               request->recent[(steps - 2) % RECENT_STEPS].total >= life->stated_tokens)
            steps--;
        if (oldest == 0 || steps - 1 > oldest) {
            request->logged_steps = steps;
            life->last_token_ns = request->recent[(steps - 1) % RECENT_STEPS].time_ns;
            return;
        }
    }
    request->logged_steps = MIN(steps, life->stated_tokens);
    life->last_token_ns = UNKNOWN;
}

void request_update(struct pending_request *request, const struct request_ref *ref,
                    const struct request_update *update)
{
    int64_t counted_tokens = request->life.counted_tokens;

    if (lifecycle_update(&request->life, ref, update))
        keep_text(&request->reason, update->reason, update->reason_size);
    request->preemptions += update->event == REQUEST_PREEMPTED;
    keep_known(&request->cached_tokens, update->cached_tokens);
    keep_known(&request->remote_kv_ns, update->remote_kv_ns);
    keep_text(&request->caller_id, update->caller_id, update->caller_id_size);
    if (request->life.counted_tokens < counted_tokens && request->logged_steps)
        trim_steps(request);
}

static void remember_step(struct pending_request *request, int64_t time_ns)
{
    if (request->logged_steps == 0 && !request->recent)
        request->recent = malloc(RECENT_STEPS * sizeof(*request->recent));
    if (request->recent)
        request->recent[request->logged_steps % RECENT_STEPS] =
            (struct token_step){ time_ns, request->life.counted_tokens };
    request->logged_steps++;
}

int64_t request_add_tokens(struct pending_request *request, const struct request_ref *ref,
                           uint32_t count)
{
    int64_t time_ns = lifecycle_add_tokens(&request->life, ref, count);

    if (time_ns == UNKNOWN)
        return UNKNOWN;
    request->is_unordered |= time_ns < request->life.last_token_ns;
    remember_step(request, time_ns);
    return time_ns;
}

static bool continues(const struct batch_run *run, const struct batch_share *share, int64_t stride)
{
    const struct batch_share *first = &run->first;
    int64_t length = first->sequence_length == UNKNOWN
                         ? UNKNOWN
                         : first->sequence_length + run->steps * first->tokens;

    return run->steps && share->scheduler == first->scheduler &&
           share->is_prefill == first->is_prefill && share->tokens == first->tokens &&
           share->sequence_length == length && stride > 0 && stride <= STRIDE_MAX &&
           share->step == first->step + run->steps * stride;
}

bool request_join_batch(struct pending_request *request, const struct request_ref *ref,
                        const struct batch_share *share)
{
    struct batch_run *run = &request->run;
    int64_t stride = run->steps == 1 ? share->step - run->first.step : run->stride;

    lifecycle_join_batch(&request->life, ref);
    if (!continues(run, share, stride))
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

static enum outcome outcome_of(const struct lifecycle *life)
{
    if (!lifecycle_has_start(life) || life->arrived_ns < 0 || !lifecycle_is_finished(life))
        return OUTCOME_PARTIAL;
    return life->ending;
}

/* A reply always has a token, so where none was counted or stated the engine did not tell. */
static int64_t output_tokens(const struct lifecycle *life)
{
    bool may_be_zero = lifecycle_has_start(life) &&
                       (life->stated_tokens != UNKNOWN || outcome_of(life) != OUTCOME_FINISHED);

    return lifecycle_output_tokens(life) ?: may_be_zero ? 0 : UNKNOWN;
}

void request_write(const struct pending_request *request, struct writer *writer)
{
    const struct lifecycle *life = &request->life;
    bool is_whole = lifecycle_has_start(life);
    char name[RECORD_ID_MAX + 1];

    text_copy_to(name, sizeof(name), request->id, request->id_size);
    writer_put(
        writer,
        "REPLACE INTO request_rows VALUES "
        "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?)",
        INTEGER(request->row), INTEGER(request->instance), TEXT(name), TEXT(request->caller_id),
        TEXT(outcome_names[outcome_of(life)]), TEXT(request->reason), INTEGER(life->arrived_ns),
        INTEGER(is_whole ? life->scheduled_ns : UNKNOWN),
        INTEGER(is_whole ? life->first_token_ns : UNKNOWN), INTEGER(life->last_token_ns),
        INTEGER(life->finished_ns), INTEGER(life->first_seen_ns), INTEGER(life->input_tokens),
        INTEGER(output_tokens(life)), INTEGER(request->cached_tokens),
        INTEGER(request->preemptions), INTEGER(request->remote_kv_ns),
        INTEGER(request->logged_steps), INTEGER(request->is_unordered),
        INTEGER(lifecycle_submitted_ns(life)), INTEGER(lifecycle_queued_ns(life)));
}
