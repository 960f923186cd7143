/*
 * A session's requests: finds the one that an event is about, and writes what changed.
 * Times here, and in batches.h and spans.h, are nanoseconds since the window opened.
 */
#pragma once

#include "session/record/lifecycle.h"
#include "session/writer.h"

/* A request's share of a batch. */
struct batch_share {
    int64_t scheduler, step;
    int64_t tokens, sequence_length; /* the latter may be UNKNOWN */
    bool is_prefill;
};

struct requests;
struct sources;

/* NULL without memory. */
struct requests *requests_new(const struct sources *sources);
void requests_free(struct requests *requests);

void requests_update(struct requests *requests, const struct request_ref *ref,
                     const struct request_update *update);
void requests_add_tokens(struct requests *requests, const struct request_ref *ref, uint32_t count);
void requests_join_batch(struct requests *requests, const struct request_ref *ref,
                         const struct batch_share *share);

/* Their engine has ended: whatever is heard of their ids from now on is about other requests. */
void requests_retire_all(struct requests *requests);

/* Writes what changed, so that a commit holds every request as far as it has got. */
void requests_flush(struct requests *requests);
