/* The triggers: judges what the tracker and the sampler see, for moments that are worth a session.
 */
#pragma once

#include "collect/sampling/sampler.h"
#include "collect/watch/models.h"
#include "collect/watch/step_model.h"

#define WATCH_DEVICES 64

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

typedef void trigger_callback(void *context, enum trigger trigger, const char *what_happened);

struct watch {
    const struct watch_limits *limits; /* may change; NULL while the flight recorder is off */
    trigger_callback *on_trigger;
    void *context;
    struct {
        double health;
        int64_t throttled_since_ns; /* 0 if it is not; INT64_MAX once that has been told */
    } devices[WATCH_DEVICES];
};

/* A process's steps. It is allocated at the first, and the caller frees it with free(). */
struct step_timer;

/* Here a `label` names the process in a message. */
void watch_wait(struct watch *watch, const char *label, enum latency latency, int64_t ns);

/* Returns how long the step should take, or 0. */
int64_t watch_step_begin(struct watch *watch, struct step_timer **timer, uint64_t handle,
                         int64_t start_ns, const struct step_shape *load);
void watch_step_end(struct watch *watch, struct step_timer *timer, const char *label,
                    uint64_t handle, int64_t end_ns);

/* How long requests may wait with no progress, amid such a step, before that is a stall. */
int64_t watch_patience_ns(const struct watch *watch, int64_t expected_step_ns);
void watch_stall(struct watch *watch, const char *label, int64_t ns, unsigned waiting);
void watch_departure(struct watch *watch, const char *label, unsigned in_flight);

void watch_samples(struct watch *watch, const struct sample *samples, size_t count);
