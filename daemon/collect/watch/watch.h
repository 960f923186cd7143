/*
 * Looks at events as they pass, for moments that are worth a session. It runs on the event loop,
 * in fixed memory, and may miss a request when very many are in flight; sessions are exact.
 */
#pragma once

#include "collect/sampling/sampler.h"
#include "collect/watch/step_model.h"
#include "session/record/segment.h"

#define WATCHED_LABEL_SIZE 320

enum trigger {
    TRIGGER_SLOW_STEP,
    TRIGGER_STALL,
    TRIGGER_DEAD_WORKER,
    TRIGGER_DEVICE,
    TRIGGER_TTFT,
    TRIGGER_ITL,
    TRIGGER_COUNT,
};

extern const char *const trigger_names[TRIGGER_COUNT];

struct watch_limits {
    unsigned triggers; /* a bit for each that is on */
    int64_t ttft_ns, itl_ns, stall_ns;
};

/* One process. Its owner fills in the first three, and keeps them up to date. */
struct watched {
    uint64_t instance; /* a hash of what identifies it */
    int64_t clock_offset_ns;
    char label[WATCHED_LABEL_SIZE];
    bool has_worked;
    struct stepper *stepper;
};

typedef void trigger_callback(void *context, enum trigger trigger, const char *what_happened);

struct watch;

/* NULL without memory. `limits` may change, and must outlive it. */
struct watch *watch_new(const struct watch_limits *limits, trigger_callback *on_trigger,
                        void *context);
void watch_free(struct watch *watch);

void watch_segment(struct watch *watch, struct watched *process, const struct segment *segment);
void watch_samples(struct watch *watch, const struct sample *samples, size_t count);
/* A few times a second, just after the rings were drained. */
void watch_clock(struct watch *watch, int64_t now_ns);
void watch_departure(struct watch *watch, const struct watched *process);
void watched_clear(struct watched *process);
