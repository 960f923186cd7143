#include "collect/watch/watch.h"

#include <stdarg.h>
#include <sys/param.h>

#include "base/text.h"
#include "collect/sampling/metrics.h"
#include "collect/watch/flights.h"
#include "proto/clock.h"
#include "session/record/cursor.h"
#include "session/record/decode.h"

#define INSTANCES 64
#define DEVICES 64
#define BATCHES_IN_FLIGHT 16
#define STALL_STEPS 20 /* a long step is no stall until it has taken so many times its due */
#define THROTTLED_NS NS_PER_S
#define LOAD_AWARE_BIT (UINT64_C(1) << 11) /* the chip saving power, not short of it */

const char *const trigger_names[TRIGGER_COUNT] = { "slow_step", "stall", "dead_worker",
                                                   "device",    "ttft",  "itl" };

/* A process's scheduler. Several in one process are pipeline stages, whose steps are alike. */
struct stepper {
    struct step_model model;
    int64_t ended_ns;
    unsigned begun;
    struct begun_step {
        uint64_t handle;
        int64_t start_ns;
        struct step_load step;
    } in_flight[BATCHES_IN_FLIGHT];
};

struct pulse {
    uint64_t instance;
    int64_t beat_ns, patience_ns; /* its last step or token, and how long the next may take */
    char label[WATCHED_LABEL_SIZE];
};

struct watch {
    const struct watch_limits *limits;
    trigger_callback *on_trigger;
    void *context;
    struct pulse pulses[INSTANCES];
    struct {
        double health;
        int64_t throttled_since_ns; /* 0 if it is not; INT64_MAX once that has been told */
    } devices[DEVICES];
    struct flights flights;
};

struct watch *watch_new(const struct watch_limits *limits, trigger_callback *on_trigger,
                        void *context)
{
    struct watch *watch = calloc(1, sizeof(*watch));

    if (watch) {
        watch->limits = limits;
        watch->on_trigger = on_trigger;
        watch->context = context;
    }
    return watch;
}

void watch_free(struct watch *watch)
{
    free(watch);
}

void watched_clear(struct watched *process)
{
    free(TAKE(process->stepper));
}

PRINTF(3) static void fire(struct watch *watch, enum trigger trigger, const char *format, ...)
{
    char message[512];
    va_list arguments;

    if (!(watch->limits->triggers & 1u << trigger))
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

static struct pulse *pulse_of(struct watch *watch, const struct watched *process)
{
    struct pulse *stalest = watch->pulses;

    for (struct pulse *pulse = watch->pulses; pulse < watch->pulses + INSTANCES; pulse++) {
        if (pulse->instance == process->instance)
            return pulse;
        if (pulse->beat_ns < stalest->beat_ns)
            stalest = pulse;
    }
    *stalest = (struct pulse){ process->instance, .beat_ns = 1 };
    memcpy(stalest->label, process->label, sizeof(stalest->label));
    return stalest;
}

static void check_wait(struct watch *watch, const struct watched *process,
                       const struct flight *flight, int64_t time_ns)
{
    const struct watch_limits *limits = watch->limits;

    if (flight->token_ns != UNKNOWN && time_ns - flight->token_ns > limits->itl_ns)
        fire(watch, TRIGGER_ITL, "a request waited %.0f ms between tokens in %s",
             ms(time_ns - flight->token_ns), process->label);
    if (flight->token_ns == UNKNOWN && flight->arrived_ns != UNKNOWN &&
        time_ns - flight->arrived_ns > limits->ttft_ns)
        fire(watch, TRIGGER_TTFT, "a request waited %.0f ms for its first token in %s",
             ms(time_ns - flight->arrived_ns), process->label);
}

static void see_request(struct watch *watch, const struct watched *process,
                        const struct record *record, struct mention *mention)
{
    struct cursor rest = cursor_after(record, sizeof(struct record_request));

    mention->id_size = ((const struct record_request *)record)->id_size;
    mention->id = take(&rest, mention->id_size);
    if (!mention->id ||
        (record->argument != REQUEST_ARRIVED && record->argument != REQUEST_FINISHED))
        return;

    struct flight *flight = flights_find(&watch->flights, process->instance, process, mention);
    bool is_over = flight->finished_ns != UNKNOWN;
    if (record->argument == REQUEST_FINISHED && !is_over) {
        check_wait(watch, process, flight, mention->time_ns); /* the worst are those given up on */
        flight->finished_ns = mention->time_ns;
    } else if (record->argument == REQUEST_ARRIVED && is_over &&
               mention->time_ns >= flight->finished_ns) {
        flight_restart(flight, process);
        flight->arrived_ns = mention->time_ns;
    } else if (record->argument == REQUEST_ARRIVED &&
               (flight->arrived_ns == UNKNOWN || mention->time_ns < flight->arrived_ns)) {
        flight->arrived_ns = mention->time_ns;
    }
}

static void see_tokens(struct watch *watch, const struct watched *process,
                       const struct record *record, struct mention *mention)
{
    struct cursor rest = cursor_after(record, sizeof(struct record_tokens));
    const struct record_output *output;

    for (uint32_t i = 0; i < record->argument && (output = take_output(&rest, mention)); i++) {
        if (!output->tokens)
            continue;

        struct flight *flight = flights_find(&watch->flights, process->instance, process, mention);
        if (flight->finished_ns == UNKNOWN)
            check_wait(watch, process, flight, mention->time_ns);
        flight->token_ns = mention->time_ns;
    }
}

static struct step_load measure(const struct record *record, struct mention *mention)
{
    struct cursor rest = cursor_after(record, sizeof(struct record_batch));
    const struct record_member *member;
    struct step_load step = { 0 };

    for (uint32_t i = 0; i < record->argument && (member = take_member(&rest, mention)); i++) {
        double length =
            member->sequence_length == RECORD_UNKNOWN ? member->tokens : member->sequence_length;

        step.measures[member->is_prefill ? STEP_PREFILL_TOKENS : STEP_DECODE_TOKENS] +=
            member->tokens;
        step.measures[member->is_prefill ? STEP_PREFILL_ATTENTION : STEP_DECODE_CONTEXT] +=
            member->is_prefill ? length * member->tokens : length;
    }
    return step;
}

/* Returns how long it should take, or 0. */
static double see_batch(struct watched *process, const struct record *record,
                        struct mention *mention)
{
    struct stepper *stepper = process->stepper = process->stepper ?: calloc(1, sizeof(*stepper));

    if (!stepper)
        return 0;

    struct begun_step *begun = &stepper->in_flight[stepper->begun++ % BATCHES_IN_FLIGHT];
    *begun = (struct begun_step){ ((const struct record_batch *)record)->handle, mention->time_ns,
                                  measure(record, mention) };
    return step_model_expected_ns(&stepper->model, &begun->step);
}

/*
 * A step is timed from the end of the one before if they overlapped; and also if it decodes,
 * for then its requests were waiting all through the gap.
 */
static void time_step(struct watch *watch, struct watched *process, const struct begun_step *begun,
                      int64_t end_ns)
{
    struct stepper *stepper = process->stepper;
    bool was_awaited = stepper->ended_ns && begun->step.measures[STEP_DECODE_TOKENS];
    int64_t ns =
        end_ns - (was_awaited ? stepper->ended_ns : MAX(begun->start_ns, stepper->ended_ns));
    double expected_ns = step_model_expected_ns(&stepper->model, &begun->step);

    stepper->ended_ns = end_ns;
    if (ns > 0 && step_model_observe(&stepper->model, &begun->step, (double)ns))
        fire(watch, TRIGGER_SLOW_STEP, "a step took %.0f ms where %.0f ms was due in %s", ms(ns),
             expected_ns / NS_PER_MS, process->label);
}

static void see_batch_end(struct watch *watch, struct watched *process, const struct record *record,
                          int64_t end_ns)
{
    uint64_t handle = ((const struct record_batch_end *)record)->handle;

    for (int i = 0; process->stepper && i < BATCHES_IN_FLIGHT; i++)
        if (process->stepper->in_flight[i].handle == handle)
            time_step(watch, process, &process->stepper->in_flight[i], end_ns);
}

static void see(struct watch *watch, struct watched *process, struct pulse *pulse,
                const struct record *record)
{
    const struct record_stamp *stamp = (const void *)(record + 1);
    uint64_t time_ns = stamp->time - (uint64_t)process->clock_offset_ns;
    struct mention mention = { .time_ns = (int64_t)time_ns };

    if (time_ns == 0 || time_ns > INT64_MAX / 2)
        return;
    if (record_kind(record) == RECORD_REQUEST) {
        see_request(watch, process, record, &mention);
        return;
    }
    pulse->beat_ns = mention.time_ns;
    if (record_kind(record) == RECORD_TOKENS)
        see_tokens(watch, process, record, &mention);
    else if (record_kind(record) == RECORD_BATCH)
        pulse->patience_ns =
            (int64_t)MIN(STALL_STEPS * see_batch(process, record, &mention), 60.0 * NS_PER_S);
    else
        see_batch_end(watch, process, record, mention.time_ns);
}

void watch_segment(struct watch *watch, struct watched *process, const struct segment *segment)
{
    struct pulse *pulse = NULL;
    size_t offset = 0;

    process->has_worked = true;
    for (const struct record *record;
         (record = decode_next(segment->bytes, segment->size, &offset));)
        if (decode_is_ordered(record))
            see(watch, process, pulse = pulse ?: pulse_of(watch, process), record);
}

void watch_clock(struct watch *watch, int64_t now_ns)
{
    for (struct pulse *pulse = watch->pulses; pulse < watch->pulses + INSTANCES; pulse++) {
        int64_t patience_ns = MAX(watch->limits->stall_ns, pulse->patience_ns);
        bool is_quiet = pulse->beat_ns && now_ns - pulse->beat_ns > patience_ns;
        unsigned waiting =
            is_quiet ? flights_count(&watch->flights, pulse->instance, now_ns - patience_ns) : 0;

        if (!waiting)
            continue;
        fire(watch, TRIGGER_STALL, "no step ended for %.0f ms while requests waited (%u) in %s",
             ms(patience_ns), waiting, pulse->label);
        flights_write_off(&watch->flights, pulse->instance, now_ns);
    }
}

void watch_departure(struct watch *watch, const struct watched *process)
{
    unsigned waiting =
        process->has_worked ? flights_count(&watch->flights, process->instance, INT64_MAX) : 0;

    if (waiting)
        fire(watch, TRIGGER_DEAD_WORKER, "%s went away with requests in flight (%u)",
             process->label, waiting);
    flights_forget(&watch->flights, process);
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
        if (sample->device < 0 || sample->device >= DEVICES)
            continue;
        if (text_equal(sample->metric, metrics[METRIC_THROTTLE].name))
            see_throttling(watch, sample);
        else if (text_equal(sample->metric, metrics[METRIC_HEALTH].name))
            see_health(watch, sample);
    }
}
