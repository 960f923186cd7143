/* One request of a session: its lifecycle, what else is stored of it, and its rows. */
#pragma once

#include <sys/queue.h>

#include "session/record/requests.h"

struct token_step {
    int64_t time_ns, total;
};

/* A row of batch_runs that may still grow. */
struct batch_run {
    int64_t row, stride, steps;
    struct batch_share first;
    bool is_dirty;
};

struct pending_request {
    LIST_ENTRY(pending_request) bucket;
    uint64_t hash;
    int64_t row, instance, first_source;
    struct lifecycle life;
    int64_t logged_steps, cached_tokens, remote_kv_ns, preemptions;
    bool is_unordered, is_dirty;
    struct token_step *recent; /* the last steps, in a ring, in case the last few must go */
    struct batch_run run;
    char *reason, *caller_id;
    uint32_t finish_flush; /* how many flushes there had been when it finished */
    TAILQ_ENTRY(pending_request) by_age;
    STAILQ_ENTRY(pending_request) dirty;
    size_t id_size;
    char id[];
};

/* NULL without memory. */
struct pending_request *request_new(int64_t row, const struct request_ref *ref, int64_t since_ns);
void request_free(struct pending_request *request);

void request_update(struct pending_request *request, const struct request_ref *ref,
                    const struct request_update *update);
/* The time at which the token log should have these tokens, or UNKNOWN for not at all. */
int64_t request_add_tokens(struct pending_request *request, const struct request_ref *ref,
                           uint32_t count);
/* False if the share does not continue the run: then write that, and start another. */
bool request_join_batch(struct pending_request *request, const struct request_ref *ref,
                        const struct batch_share *share);

void request_write(const struct pending_request *request, struct writer *writer);
void request_write_run(struct pending_request *request, struct writer *writer);
