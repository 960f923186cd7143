#include "collect/watch/watch.h"

#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"
#include "collect/sampling/metrics.h"
#include "proto/clock.h"

#define BATCHES_IN_FLIGHT 16
#define STALL_STEPS 20 /* a long step is no stall until it has taken so many times its due */
#define PATIENCE_MAX_NS (60 * NS_PER_S)
#define THROTTLED_NS NS_PER_S
#define LOAD_AWARE_BIT (UINT64_C(1) << 11) /* the chip saving power, not short of it */

const char *const trigger_names[TRIGGER_COUNT] = { "slow_step", "stall", "dead_worker",
                                                   "device",    "ttft",  "itl" };

/* A process's scheduler. Several in one process are pipeline stages, whose steps are alike. */
struct step_timer {
    struct step_model model;
    int64_t ended_ns;
    unsigned begun;
    struct begun_step {
        uint64_t handle;
        int64_t start_ns;
        struct step_shape step;
    } in_flight[BATCHES_IN_FLIGHT];
};

PRINTF(3) static void fire(struct watch *watch, enum trigger trigger, const char *format, ...)
{
    char message[512];
    va_list arguments;

    if (!watch->limits || !(watch->limits->triggers & 1u << trigger))
        return;
    va_start(arguments, format);
    text_vprint(message, sizeof(message), format, arguments);
    va_end(arguments);
    watch->on_trigger(watch->context, trigger, message);
}

static double ms(int64_t ns)
{
    return (double)ns / NS_PER_MS;
}

void watch_wait(struct watch *watch, const char *label, enum latency latency, int64_t ns)
{
    if (watch->limits && latency == LATENCY_ITL && ns > watch->limits->itl_ns)
        fire(watch, TRIGGER_ITL, "a request waited %.0f ms between tokens in %s", ms(ns), label);
    if (watch->limits && latency == LATENCY_TTFT && ns > watch->limits->ttft_ns)
        fire(watch, TRIGGER_TTFT, "a request waited %.0f ms for its first token in %s", ms(ns),
             label);
}

int64_t watch_step_begin(struct watch *watch, struct step_timer **timer, uint64_t handle,
                         int64_t start_ns, const struct step_shape *load)
{
    if (watch->limits && !*timer)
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
static void time_step(struct watch *watch, struct step_timer *timer, const char *label,
                      const struct begun_step *begun, int64_t end_ns)
{
    bool was_awaited = timer->ended_ns && begun->step.measures[STEP_DECODE_TOKENS];
    int64_t ns = end_ns - (was_awaited ? timer->ended_ns : MAX(begun->start_ns, timer->ended_ns));

    timer->ended_ns = end_ns;
    /* One slow step does not move the model, so it still expects the same. */
    if (ns > 0 && step_model_observe(&timer->model, &begun->step, (double)ns))
        fire(watch, TRIGGER_SLOW_STEP, "a step took %.0f ms where %.0f ms was due in %s", ms(ns),
             step_model_expected_ns(&timer->model, &begun->step) / NS_PER_MS, label);
}

void watch_step_end(struct watch *watch, struct step_timer *timer, const char *label,
                    uint64_t handle, int64_t end_ns)
{
    for (int i = 0; timer && i < BATCHES_IN_FLIGHT; i++)
        if (timer->in_flight[i].handle == handle)
            time_step(watch, timer, label, &timer->in_flight[i], end_ns);
}

int64_t watch_patience_ns(const struct watch *watch, int64_t expected_step_ns)
{
    return MAX(watch->limits->stall_ns, MIN(STALL_STEPS * expected_step_ns, PATIENCE_MAX_NS));
}

void watch_stall(struct watch *watch, const char *label, int64_t ns, unsigned waiting)
{
    fire(watch, TRIGGER_STALL, "no step ended for %.0f ms while requests waited (%u) in %s", ms(ns),
         waiting, label);
}

void watch_departure(struct watch *watch, const char *label, unsigned in_flight)
{
    if (in_flight)
        fire(watch, TRIGGER_DEAD_WORKER, "%s went away with requests in flight (%u)", label,
             in_flight);
}

static void see_throttling(struct watch *watch, const struct sample *sample)
{
    int64_t *since_ns = &watch->devices[sample->device].throttled_since_ns;
    uint64_t reasons = (uint64_t)sample->value & ~LOAD_AWARE_BIT;

    *since_ns = reasons ? *since_ns ?: sample->time_ns : 0;
    if (!reasons || sample->time_ns - *since_ns < THROTTLED_NS)
        return;
    *since_ns = INT64_MAX;
    fire(watch, TRIGGER_DEVICE, "NPU %d has been throttled for a second (reasons 0x%jx)",
         sample->device, (uintmax_t)reasons);
}

static void see_health(struct watch *watch, const struct sample *sample)
{
    double *health = &watch->devices[sample->device].health;

    if (sample->value > *health)
        fire(watch, TRIGGER_DEVICE, "the health of NPU %d fell to level %.0f", sample->device,
             sample->value);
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
