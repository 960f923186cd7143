/*
 * Divides the live counters into the minutes of the wall clock, by reading them often and noting
 * how much they grew. So the history costs an event nothing. Time comes from the caller.
 *
 * Lengths of time are measured on the monotonic clock. If the wall clock is set back, a minute is
 * lived twice and holds both: twice the requests, in twice the recorded time.
 */
#pragma once

#include "collect/history/entries.h"
#include "collect/sampling/npu.h"

#define MODEL_PLACES (MODELS_MAX + 1)

struct both_clocks {
    int64_t monotonic_ns, unix_ns;
};

/* The node at one moment. Instances go by their places among the models. */
struct node_reading {
    struct both_clocks now;
    const struct npu *npus;
    size_t npu_count;
    int64_t dropped_events; /* by the recorder, so far */
    bool is_connected[MODEL_PLACES];
    uint64_t npus_of[MODEL_PLACES]; /* a bit for each index in `npus` */
};

struct history_firing {
    int64_t time_ns;     /* monotonic */
    const char *trigger; /* static */
    const char *message;
    const char *instance; /* NULL for the node */
    double severity;
    bool is_saved;
};

struct minutes;

/* What the models have counted so far is left out. NULL without memory. */
struct minutes *minutes_new(struct models *models, struct entry_queue *queue,
                            const struct node_reading *reading);
void minutes_free(struct minutes *minutes);

/* Puts what has happened since the last call into that call's minute. */
void minutes_count(struct minutes *minutes, const struct node_reading *reading);
/* How soon the next call is due, and whether a minute has been completed since the last answer. */
int64_t minutes_delay_ns(const struct minutes *minutes);
bool minutes_take_completion(struct minutes *minutes);

/*
 * A firing that is saved is entered at once. The others of one trigger, instance and minute are
 * gathered into one event, with the first one's time and the worst one's message, until the next
 * flush.
 */
void minutes_add_firing(struct minutes *minutes, const struct history_firing *firing);
void minutes_flush_firings(struct minutes *minutes);
