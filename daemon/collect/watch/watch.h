/* The triggers: judges what the tracker and the sampler see, for moments that are worth a session.
 */
#pragma once

#include "collect/sampling/sampler.h"
#include "collect/watch/latency_model.h"
#include "collect/watch/launch.h"
#include "collect/watch/models.h"
#include "collect/watch/step_model.h"

#define WATCH_DEVICES 64
#define WATCH_LABEL_SIZE 320
#define FIRING_MESSAGE_SIZE 512

enum trigger {
    TRIGGER_SLOW_STEP,
    TRIGGER_SLOWDOWN,
    TRIGGER_STALL,
    TRIGGER_DEAD_WORKER,
    TRIGGER_DEVICE,
    TRIGGER_TTFT,
    TRIGGER_ITL,
    TRIGGER_COUNT,
};

extern const char *const trigger_names[TRIGGER_COUNT];

struct watch_limits {
    unsigned triggers;       /* a bit for each that is on */
    int64_t ttft_ns, itl_ns; /* 0: judged by the instance's own past */
    int64_t stall_ns;
};

struct firing {
    enum trigger trigger;
    int64_t time_ns;      /* when the trouble began */
    double severity;      /* positive; it compares only with the same trigger's */
    const char *instance; /* its name; NULL for a device */
    const char *message;
};

typedef void trigger_callback(void *context, const struct firing *firing);

struct watch {
    const struct watch_limits *limits; /* may change; NULL while the flight recorder is off */
    trigger_callback *on_trigger;
    void *context;
    struct {
        double health;
        int64_t throttled_since_ns; /* 0 if it is not; INT64_MAX once that has been told */
    } devices[WATCH_DEVICES];
};

/* All zeroes is a new one. Its owner keeps the first two up to date. */
struct watched_instance {
    const char *name;
    unsigned in_flight;
    float prefill_tokens[2]; /* of the last steps: tokens may come out after the next has begun */
    struct wait
        blocker; /* of the requests that have just had their first token, the longest prompt */
    struct watched_latency {
        struct latency_model model;
        char label[WATCH_LABEL_SIZE]; /* of a process that reported the last second */
    } ttft, itl;
};

/* A process's steps. It is allocated at the first, and the caller frees it with free(). */
struct step_timer;

/* Here a `label` names the process in a message. The load of a wait between tokens is filled in. */
void watch_wait(struct watch *watch, struct watched_instance *instance, const char *label,
                enum latency latency, struct wait wait);
/* No more waits are to come that ended by then. */
void watch_settle(struct watch *watch, struct watched_instance *instance, int64_t time_ns);

/* Returns how long the step should take, or 0. */
int64_t watch_step_begin(struct watch *watch, struct watched_instance *instance,
                         struct step_timer **timer, uint64_t handle, int64_t start_ns,
                         const struct step_shape *load);
void watch_step_end(struct watch *watch, const struct watched_instance *instance,
                    struct step_timer *timer, const char *label, uint64_t handle, int64_t end_ns,
                    struct launch launch);

/* How long requests may wait with no progress, amid such a step, before that is a stall. */
int64_t watch_patience_ns(const struct watch *watch, int64_t expected_step_ns);
void watch_stall(struct watch *watch, const struct watched_instance *instance, const char *label,
                 int64_t began_ns, int64_t now_ns, unsigned waiting);
void watch_departure(struct watch *watch, const struct watched_instance *instance,
                     const char *label, int64_t now_ns, unsigned in_flight);

void watch_samples(struct watch *watch, const struct sample *samples, size_t count);
