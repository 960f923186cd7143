#include "collect/watch/watch.h"

#include <math.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"
#include "collect/sampling/metrics.h"
#include "collect/watch/slowdown.h"
#include "proto/clock.h"
#include "session/pace.h"

#define BATCHES_IN_FLIGHT 16
#define STALL_STEPS 20 /* a long step is no stall until it has taken so many times its due */
#define PATIENCE_MAX_NS (60 * NS_PER_S)
#define THROTTLED_NS NS_PER_S

const char *const trigger_names[TRIGGER_COUNT] = {
    "slow_step", "slowdown", "stall", "dead_worker", "device", "ttft", "itl",
};

static const struct cusum_rule latency_rules[] = {
    [TRIGGER_TTFT] = { .slack = 2,
                       .margin_ns = 25 * NS_PER_MS,
                       .min_threshold = 2.5,
                       .max_threshold = 50 },
    [TRIGGER_ITL] = { .slack = 1.5,
                      .margin_ns = 2 * NS_PER_MS,
                      .min_threshold = 2.5,
                      .max_threshold = 50 },
};

/* A process's scheduler. Several in one process are pipeline stages, whose steps are alike. */
struct step_timer {
    struct step_model model;
    struct slowdown slowdown;
    int64_t ended_ns;
    unsigned begun;
    struct begun_step {
        uint64_t handle;
        int64_t start_ns;
        struct step_shape step;
    } in_flight[BATCHES_IN_FLIGHT];
};

static bool is_on(const struct watch *watch, enum trigger trigger)
{
    return watch->limits && watch->limits->triggers & 1u << trigger;
}

/* Fills in the message. */
PRINTF(3) static void fire(struct watch *watch, struct firing firing, const char *format, ...)
{
    char message[FIRING_MESSAGE_SIZE];
    va_list arguments;

    if (!is_on(watch, firing.trigger))
        return;
    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);
    firing.message = message;
    watch->on_trigger(watch->context, &firing);
}

static struct firing firing_of(enum trigger trigger, const struct watched_instance *instance,
                               const struct excess *excess)
{
    return (struct firing){ trigger, excess->began_ns, excess_times(excess), instance->name };
}

static double ms(int64_t ns)
{
    return (double)ns / NS_PER_MS;
}

static struct watched_latency *latency_of(struct watched_instance *instance, enum trigger trigger)
{
    return trigger == TRIGGER_TTFT ? &instance->ttft : &instance->itl;
}

static void judge_latency(struct watch *watch, struct watched_instance *instance,
                          enum trigger trigger, int64_t time_ns)
{
    struct watched_latency *latency = latency_of(instance, trigger);
    struct excess excess;

    if (!latency_model_judge(&latency->model, &latency_rules[trigger], time_ns, &excess))
        return;
    fire(watch, firing_of(trigger, instance, &excess),
         trigger == TRIGGER_TTFT
             ? "requests waited %.0f ms for their first tokens where %.0f ms is usual at "
               "this load in %s"
             : "requests waited %.0f ms between tokens where %.0f ms is usual at this "
               "load in %s",
         excess.sum_ns / excess.count / NS_PER_MS, excess.usual_ns / excess.count / NS_PER_MS,
         latency->label);
}

static void see_wait(struct watch *watch, struct watched_instance *instance, const char *label,
                     enum trigger trigger, const struct wait *wait)
{
    struct watched_latency *latency = latency_of(instance, trigger);
    int64_t limit_ns = trigger == TRIGGER_TTFT ? watch->limits->ttft_ns : watch->limits->itl_ns;

    if (limit_ns && wait->ns > limit_ns)
        fire(watch,
             (struct firing){ trigger, wait->end_ns - wait->ns, (double)wait->ns / (double)limit_ns,
                              instance->name },
             trigger == TRIGGER_TTFT ? "a request waited %.0f ms for its first token in %s"
                                     : "a request waited %.0f ms between tokens in %s",
             ms(wait->ns), label);
    if (limit_ns)
        return;
    judge_latency(watch, instance, trigger, wait->end_ns);
    if (!latency->model.cusum.opened_ns)
        snprintf(latency->label, sizeof(latency->label), "%s", label);
    latency_model_add(&latency->model, wait);
}

/* To wait behind one long prompt is usual, so that counts as load. To wait behind a queue is not.
 */
static struct wait with_blocker(struct wait *blocker, struct wait wait)
{
    int64_t ahead = blocker->end_ns > wait.end_ns - wait.ns ? blocker->prompt_tokens : 0;

    wait.prompt_tokens = MAX(wait.prompt_tokens, 0);
    if (wait.prompt_tokens >= ahead && !wait.is_cut_short)
        *blocker = wait;
    wait.prompt_tokens += ahead;
    return wait;
}

void watch_wait(struct watch *watch, struct watched_instance *instance, const char *label,
                enum latency latency, struct wait wait)
{
    if (latency == LATENCY_ITL && is_on(watch, TRIGGER_ITL)) {
        wait.in_flight = instance->in_flight;
        wait.prompt_tokens = (int64_t)MAX(instance->prefill_tokens[0], instance->prefill_tokens[1]);
        see_wait(watch, instance, label, TRIGGER_ITL, &wait);
    }
    if (latency == LATENCY_TTFT && is_on(watch, TRIGGER_TTFT)) {
        wait = with_blocker(&instance->blocker, wait);
        see_wait(watch, instance, label, TRIGGER_TTFT, &wait);
    }
}

void watch_settle(struct watch *watch, struct watched_instance *instance, int64_t time_ns)
{
    judge_latency(watch, instance, TRIGGER_ITL, time_ns);
    judge_latency(watch, instance, TRIGGER_TTFT, time_ns);
}

int64_t watch_step_begin(struct watch *watch, struct watched_instance *instance,
                         struct step_timer **timer, uint64_t handle, int64_t start_ns,
                         const struct step_shape *load)
{
    instance->prefill_tokens[1] = instance->prefill_tokens[0];
    instance->prefill_tokens[0] = load->measures[STEP_PREFILL_TOKENS];
    if (!watch->limits)
        free(TAKE(*timer));
    else if (!*timer)
        *timer = calloc(1, sizeof(**timer));
    if (!*timer)
        return 0;
    (*timer)->in_flight[(*timer)->begun++ % BATCHES_IN_FLIGHT] =
        (struct begun_step){ handle, start_ns, *load };
    return (int64_t)MIN(step_model_expected_ns(&(*timer)->model, load), (double)PATIENCE_MAX_NS);
}

/*
 * A step is timed from the end of the one before if they overlapped; and also if it decodes,
 * for then its requests were waiting all through the gap.
 */
static int64_t time_step(struct step_timer *timer, const struct begun_step *begun, int64_t end_ns)
{
    bool was_awaited = timer->ended_ns && begun->step.measures[STEP_DECODE_TOKENS];
    int64_t ns = end_ns - (was_awaited ? timer->ended_ns : MAX(begun->start_ns, timer->ended_ns));

    timer->ended_ns = end_ns;
    return ns;
}

static void see_step(struct watch *watch, const struct watched_instance *instance,
                     struct step_timer *timer, const char *label, const struct begun_step *begun,
                     int64_t end_ns)
{
    int64_t ns = time_step(timer, begun, end_ns);
    struct excess excess;

    if (ns <= 0)
        return;
    if (is_on(watch, TRIGGER_SLOWDOWN) &&
        slowdown_observe(&timer->slowdown, &begun->step, end_ns, (double)ns, &excess))
        fire(watch, firing_of(TRIGGER_SLOWDOWN, instance, &excess),
             "steps took %.1f times their usual time for %.0f s in %s", excess_times(&excess),
             (double)(end_ns - excess.began_ns) / NS_PER_S, label);
    /* One slow step does not move the model, so it still expects the same. */
    if (step_model_observe(&timer->model, &begun->step, (double)ns))
        fire(watch, (struct firing){ TRIGGER_SLOW_STEP, end_ns - ns, ms(ns), instance->name },
             "a step took %.0f ms where %.0f ms was due in %s", ms(ns),
             step_model_expected_ns(&timer->model, &begun->step) / NS_PER_MS, label);
}

/* A result that was ready as soon as a newer step was launched tells only that step's time. */
static const struct begun_step *timed_step(const struct step_timer *timer,
                                           const struct begun_step *ended, int64_t end_ns,
                                           struct launch launch)
{
    const struct begun_step *newest = &timer->in_flight[(timer->begun - 1) % BATCHES_IN_FLIGHT];

    return launch_preceded(launch, newest->start_ns, end_ns) &&
                   pace_is_just_behind(end_ns - launch.end_ns, launch.end_ns - launch.start_ns)
               ? newest
               : ended;
}

void watch_step_end(struct watch *watch, const struct watched_instance *instance,
                    struct step_timer *timer, const char *label, uint64_t handle, int64_t end_ns,
                    struct launch launch)
{
    for (int i = 0; timer && i < BATCHES_IN_FLIGHT; i++)
        if (timer->in_flight[i].handle == handle)
            see_step(watch, instance, timer, label,
                     timed_step(timer, &timer->in_flight[i], end_ns, launch), end_ns);
}

int64_t watch_patience_ns(const struct watch *watch, int64_t expected_step_ns)
{
    return MAX(watch->limits->stall_ns, MIN(STALL_STEPS * expected_step_ns, PATIENCE_MAX_NS));
}

void watch_stall(struct watch *watch, const struct watched_instance *instance, const char *label,
                 int64_t began_ns, int64_t now_ns, unsigned waiting)
{
    fire(watch, (struct firing){ TRIGGER_STALL, began_ns, ms(now_ns - began_ns), instance->name },
         "no step ended for %.0f ms while requests waited (%u) in %s", ms(now_ns - began_ns),
         waiting, label);
}

void watch_departure(struct watch *watch, const struct watched_instance *instance,
                     const char *label, int64_t now_ns, unsigned in_flight)
{
    if (in_flight)
        fire(watch, (struct firing){ TRIGGER_DEAD_WORKER, now_ns, in_flight, instance->name },
             "%s went away with requests in flight (%u)", label, in_flight);
}

static void see_throttling(struct watch *watch, const struct sample *sample)
{
    int64_t *since_ns = &watch->devices[sample->device].throttled_since_ns;
    uint64_t reasons = (uint64_t)sample->value & ~THROTTLE_LOAD_AWARE;

    *since_ns = reasons ? *since_ns ?: sample->time_ns : 0;
    if (!reasons || sample->time_ns - *since_ns < THROTTLED_NS)
        return;
    fire(watch, (struct firing){ TRIGGER_DEVICE, *since_ns, 1 },
         "NPU %d has been throttled for a second (reasons 0x%jx)", sample->device,
         (uintmax_t)reasons);
    *since_ns = INT64_MAX;
}

/* Each level is clearly worse than the one before, and the first than throttling. */
static void see_health(struct watch *watch, const struct sample *sample)
{
    double *health = &watch->devices[sample->device].health;

    if (sample->value > *health)
        fire(watch,
             (struct firing){ TRIGGER_DEVICE, sample->time_ns, exp2(MIN(sample->value, 64)) },
             "the health of NPU %d fell to level %.0f", sample->device, sample->value);
    *health = sample->value;
}

void watch_samples(struct watch *watch, const struct sample *samples, size_t count)
{
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        if (sample->device < 0 || sample->device >= WATCH_DEVICES)
            continue;
        if (text_equal(sample->metric, metrics[METRIC_THROTTLE].name))
            see_throttling(watch, sample);
        else if (text_equal(sample->metric, metrics[METRIC_HEALTH].name))
            see_health(watch, sample);
    }
}
