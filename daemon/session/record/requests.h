/*
 * Puts each request together from its events, which may come from several processes, in any order.
 * Times here, and in batches.h and spans.h, are nanoseconds since the window opened.
 */
#pragma once

#include "proto/records.h"
#include "session/writer.h"

/* Who reports what about whom, and when. */
struct mention {
    int64_t instance;
    int64_t source, source_joined_ns;
    const char *id; /* not terminated */
    size_t id_size;
    int64_t time_ns;
};

struct request_news {
    enum request_event event;
    int64_t input_tokens, output_tokens, cached_tokens, remote_kv_ns; /* or UNKNOWN */
    const char *reason, *caller_id;                                   /* not terminated */
    size_t reason_size, caller_id_size;
};

/* A request's share of a batch. */
struct turn {
    int64_t scheduler, step;
    int64_t tokens, sequence_length; /* the latter may be UNKNOWN */
    bool is_prefill;
};

struct requests;
struct sources;

/* NULL without memory. */
struct requests *requests_new(const struct sources *sources);
void requests_free(struct requests *requests);

void requests_note(struct requests *requests, const struct mention *mention,
                   const struct request_news *news);
void requests_note_tokens(struct requests *requests, const struct mention *mention, uint32_t count);
void requests_note_turn(struct requests *requests, const struct mention *mention,
                        const struct turn *turn);

/* Their engine has ended: whatever is heard of their ids from now on is about other requests. */
void requests_retire_all(struct requests *requests);

/* Writes what changed, so that a commit holds every request as far as it has got. */
void requests_flush(struct requests *requests);
