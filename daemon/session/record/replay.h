/*
 * Puts what was drained from many rings back in order, and keeps each process's receipt.
 *
 * The rings are drained in rounds, one after another, so a round can hold an effect and miss its
 * cause. But whatever caused a record written before the round began is in that round. Those are
 * replayed by the time of writing; the rest wait for the next round. Spans wait a whole round, by
 * which time the clock has been read past them and a window in steps knows its edges.
 */
#pragma once

#include "session/record/decode.h"

struct ordered_record {
    int64_t written_ns;
    uint64_t serial; /* breaks ties by ring order */
    const struct record *record;
    struct segment *segment;
};

struct replay {
    struct decoder decoder;
    struct segment *current, **current_end, *previous;
    VECTOR(struct ordered_record) waiting;
    uint64_t serial, round_serial;
};

void replay_init(struct replay *replay, struct recording *recording, int64_t start_step,
                 int64_t num_steps);
void replay_clear(struct replay *replay);

/* Takes the segment, which is from malloc(), over. */
void replay_add(struct replay *replay, struct segment *segment);

/* `began_ns` was read before the rings were, and `ended` after. */
void replay_end_round(struct replay *replay, int64_t began_ns, struct clock_pair ended);

/* Replays everything that still waits. */
void replay_flush(struct replay *replay);
