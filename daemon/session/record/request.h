/* One request's life: what each event means for it, and the rows that say so. */
#pragma once

#include <sys/queue.h>

#include "session/record/requests.h"

struct token_step {
    int64_t time_ns, total;
};

/* A row of batch_runs that may still grow. */
struct batch_run {
    int64_t row, stride, steps;
    struct turn first;
    bool is_dirty;
};

struct pending_request {
    LIST_ENTRY(pending_request) bucket;
    uint64_t hash;
    int64_t row, instance, first_source;
    int64_t since_ns; /* when the last request with this id finished */
    int64_t arrived_ns, submitted_ns, queued_ns, scheduled_ns;
    int64_t first_token_ns, last_token_ns, finished_ns, first_seen_ns;
    int64_t counted_tokens, stated_tokens, logged_steps;
    int64_t input_tokens, cached_tokens, remote_kv_ns, preemptions;
    int64_t arrival_source, others_joined_ns; /* the latter: the last of the other reporters */
    bool has_scheduled_event, is_unordered, is_dirty;
    struct token_step *recent; /* the last steps, in a ring, in case the last few must go */
    struct batch_run run;
    char *reason, *caller_id;
    uint32_t finish_flush; /* how many flushes there had been when it finished */
    TAILQ_ENTRY(pending_request) by_age;
    SLIST_ENTRY(pending_request) dirty;
    size_t id_size;
    char id[];
};

/* NULL without memory. */
struct pending_request *request_new(int64_t row, const struct mention *mention);
void request_free(struct pending_request *request);

static inline bool request_is_finished(const struct pending_request *request)
{
    return request->finished_ns != UNKNOWN;
}

void request_apply(struct pending_request *request, const struct mention *mention,
                   const struct request_news *news);
/* The time at which the token log should have these tokens, or UNKNOWN for not at all. */
int64_t request_add_tokens(struct pending_request *request, const struct mention *mention,
                           uint32_t count);
/* False if the turn does not continue the run: then write that, and start another. */
bool request_add_turn(struct pending_request *request, const struct mention *mention,
                      const struct turn *turn);

void request_write(const struct pending_request *request, struct writer *writer);
void request_write_run(struct pending_request *request, struct writer *writer);
