#include "session/record/lifecycle.h"

#include <sys/param.h>

struct lifecycle lifecycle_begin(int64_t time_ns, int64_t since_ns)
{
    return (struct lifecycle){
        .since_ns = since_ns,
        .first_seen_ns = time_ns,
        .arrived_ns = UNKNOWN,
        .submitted_ns = UNKNOWN,
        .queued_ns = UNKNOWN,
        .scheduled_ns = UNKNOWN,
        .first_token_ns = UNKNOWN,
        .last_token_ns = UNKNOWN,
        .finished_ns = UNKNOWN,
        .input_tokens = UNKNOWN,
        .stated_tokens = UNKNOWN,
        .others_joined_ns = UNKNOWN,
    };
}

static void keep_earliest(int64_t *kept_ns, int64_t time_ns)
{
    if (*kept_ns == UNKNOWN || time_ns < *kept_ns)
        *kept_ns = time_ns;
}

/* A finish that states the count is the front end's, which alone knows of a stop string. */
static bool finish(struct lifecycle *life, int64_t time_ns, const struct request_update *update)
{
    keep_earliest(&life->finished_ns, time_ns);
    if (!update->reason_size || (life->has_reason && update->output_tokens == UNKNOWN))
        return false;
    life->has_reason = true;
    life->ending = outcome_of_reason((struct strview){ update->reason, update->reason_size });
    return true;
}

bool lifecycle_update(struct lifecycle *life, const struct request_ref *ref,
                      const struct request_update *update)
{
    keep_earliest(&life->first_seen_ns, ref->time_ns);
    if (update->input_tokens != UNKNOWN)
        life->input_tokens = update->input_tokens;
    if (update->output_tokens != UNKNOWN) {
        life->stated_tokens = update->output_tokens;
        life->counted_tokens = MIN(life->counted_tokens, life->stated_tokens);
    }

    if (update->event == REQUEST_ARRIVED) {
        keep_earliest(&life->arrived_ns, ref->time_ns);
        life->arrival_source = ref->source;
    } else if (update->event == REQUEST_SUBMITTED) {
        keep_earliest(&life->submitted_ns, ref->time_ns);
    } else if (update->event == REQUEST_QUEUED) {
        keep_earliest(&life->queued_ns, ref->time_ns);
    } else if (update->event == REQUEST_SCHEDULED) {
        keep_earliest(&life->scheduled_ns, ref->time_ns);
        life->has_scheduled_event = true;
    }
    return update->event == REQUEST_FINISHED && finish(life, ref->time_ns, update);
}

static void note_reporter(struct lifecycle *life, const struct request_ref *ref)
{
    life->first_seen_ns = MIN(life->first_seen_ns, ref->time_ns);
    if (ref->source != life->arrival_source)
        life->others_joined_ns = MAX(life->others_joined_ns, ref->source_joined_ns);
}

int64_t lifecycle_add_tokens(struct lifecycle *life, const struct request_ref *ref, uint32_t count)
{
    int64_t time_ns = ref->time_ns;

    note_reporter(life, ref);
    if (!count || (life->stated_tokens != UNKNOWN && life->counted_tokens >= life->stated_tokens))
        return UNKNOWN;
    life->counted_tokens += count;

    /* Tokens reported after the finish came no later than it; alone, they tell only a count. */
    if (lifecycle_is_finished(life) && time_ns > life->finished_ns) {
        if (life->first_token_ns == UNKNOWN)
            return UNKNOWN;
        time_ns = life->finished_ns;
    }
    life->last_token_ns = MAX(life->last_token_ns, time_ns);
    keep_earliest(&life->first_token_ns, time_ns);
    return time_ns;
}

void lifecycle_join_batch(struct lifecycle *life, const struct request_ref *ref)
{
    note_reporter(life, ref);
    keep_earliest(&life->scheduled_ns, ref->time_ns);
}

bool lifecycle_has_start(const struct lifecycle *life)
{
    return life->arrived_ns != UNKNOWN &&
           (life->has_scheduled_event || life->others_joined_ns <= MAX(life->arrived_ns, 0));
}

static int64_t on_the_way(const struct lifecycle *life, int64_t time_ns, int64_t next_ns)
{
    if (time_ns == UNKNOWN)
        return UNKNOWN;
    time_ns = MAX(time_ns, life->arrived_ns);
    return next_ns == UNKNOWN ? time_ns : MIN(time_ns, next_ns);
}

int64_t lifecycle_queued_ns(const struct lifecycle *life)
{
    return on_the_way(life, life->queued_ns, life->scheduled_ns);
}

int64_t lifecycle_submitted_ns(const struct lifecycle *life)
{
    return on_the_way(life, life->submitted_ns,
                      life->queued_ns == UNKNOWN ? life->scheduled_ns : lifecycle_queued_ns(life));
}
