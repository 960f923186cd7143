/*
 * A request's state machine: the one place that says what each event means for it. Several
 * processes report one request, so events may come in any order, and may repeat.
 *
 * It allocates nothing and keeps no list of requests. A session has that in requests.h, and the
 * live view and the triggers in collect/watch/tracker.h.
 */
#pragma once

#include <stdbool.h>

#include "proto/records.h"
#include "session/outcome.h"
#include "session/value.h"

/* Which request an event is about, which process reports it, and when it happened. */
struct request_ref {
    int64_t instance;
    int64_t source, source_joined_ns;
    const char *id; /* not terminated */
    size_t id_size;
    int64_t time_ns;
};

struct request_update {
    enum request_event event;
    int64_t input_tokens, output_tokens, cached_tokens, remote_kv_ns; /* or UNKNOWN */
    const char *reason, *caller_id;                                   /* not terminated */
    size_t reason_size, caller_id_size;
};

/* How early in a request's life an event is. */
enum life_stage {
    LIFE_ARRIVAL,
    LIFE_SCHEDULING,
    LIFE_PREFILL,
    LIFE_LATER
};

/* Times and stated counts are UNKNOWN until they are reported. */
struct lifecycle {
    int64_t since_ns; /* earlier events are about an earlier request with this id */
    int64_t first_seen_ns, arrived_ns, submitted_ns, queued_ns, scheduled_ns;
    int64_t first_token_ns, last_token_ns, finished_ns;
    int64_t input_tokens, counted_tokens, stated_tokens;
    int64_t arrival_source, others_joined_ns; /* the latter: the last of the other reporters */
    enum outcome ending;                      /* what the finish's reason means */
    bool has_reason, has_scheduled_event;
};

struct lifecycle lifecycle_begin(int64_t time_ns, int64_t since_ns);

/* True if the update's reason is now the request's. */
bool lifecycle_update(struct lifecycle *life, const struct request_ref *ref,
                      const struct request_update *update);
/* Returns the time of the step that gave these tokens, or UNKNOWN if they make no step. */
int64_t lifecycle_add_tokens(struct lifecycle *life, const struct request_ref *ref, uint32_t count);
void lifecycle_join_batch(struct lifecycle *life, const struct request_ref *ref);

static inline bool lifecycle_is_finished(const struct lifecycle *life)
{
    return life->finished_ns != UNKNOWN;
}

static inline enum life_stage life_stage_of(enum request_event event)
{
    if (event == REQUEST_ARRIVED)
        return LIFE_ARRIVAL;
    return event == REQUEST_SCHEDULED ? LIFE_SCHEDULING : LIFE_LATER;
}

/*
 * Whether such an event could be the first of a later request with this id. A prefill could not if
 * the engine announces scheduling: its core may resume a request before hearing of a stop string.
 */
static inline bool lifecycle_may_restart(const struct lifecycle *life, enum life_stage stage,
                                         int64_t time_ns)
{
    return stage != LIFE_LATER && time_ns > life->first_seen_ns &&
           !(stage == LIFE_PREFILL && life->has_scheduled_event);
}

/* Whether it is: the id is used again after a finish. */
static inline bool lifecycle_restarts(const struct lifecycle *life, enum life_stage stage,
                                      int64_t time_ns)
{
    return lifecycle_may_restart(life, stage, time_ns) && lifecycle_is_finished(life) &&
           time_ns >= life->finished_ns;
}

/* Whether the first token that was seen is its first: a process that joined late may have more. */
bool lifecycle_has_start(const struct lifecycle *life);

/* What the client has got, as far as is known. */
static inline int64_t lifecycle_output_tokens(const struct lifecycle *life)
{
    return life->stated_tokens != UNKNOWN && lifecycle_has_start(life) ? life->stated_tokens
                                                                       : life->counted_tokens;
}

/* The way to the queue, put in order so that no part of it is negative. Either may be UNKNOWN. */
int64_t lifecycle_submitted_ns(const struct lifecycle *life);
int64_t lifecycle_queued_ns(const struct lifecycle *life);
