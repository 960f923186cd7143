/* Reads agents' records into a recording. They are private copies by now, but still untrusted. */
#pragma once

#include "session/record/recording.h"
#include "session/record/ticks.h"

/* A window in engine steps. Zeroes for none. */
struct step_window {
    int64_t start_step, num_steps;
    int64_t steps_passed; /* for engines that do not number theirs */
    bool is_done;         /* the last step has ended */
    int64_t closed_ns;    /* since the origin; UNKNOWN until a later step shows up */
};

struct decoder {
    struct recording *recording;
    struct tick_map ticks;
    struct step_window steps;
    bool is_midstream; /* the agents were recording before the session began */
};

/* The record at `offset` and its size, or NULL if no whole record is there. */
const struct record *decode_next(const char *bytes, size_t size, size_t *offset);

/* Whether it tells of requests and batches, and so starts with a record_stamp. */
bool decode_is_ordered(const struct record *record);

/* Reads a RECORD_REQUEST, for a `ref` that has its time. Returns FATE_STORED if it is sound. */
int decode_update(const struct record *record, struct request_ref *ref,
                  struct request_update *update);

/* Reads a RECORD_STEP, with times since `origin_ns` of the agent's clock. False if it is unsound.
 */
bool decode_rank_step(const struct record *record, int64_t origin_ns, struct rank_step *ret);

/* Returns its fate. */
int decode_record(struct decoder *decoder, struct source *source, uint32_t ring,
                  const struct record *record);

void decode_open_span(struct decoder *decoder, struct source *source, uint32_t ring, uint32_t tid,
                      uint32_t name, uint64_t start_ticks);
