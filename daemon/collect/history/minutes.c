#include "collect/history/minutes.h"

#include <math.h>

#include "base/json.h"
#include "base/moment.h"
#include "base/text.h"
#include "collect/watch/tracker.h"
#include "proto/clock.h"

#define MINUTE_NS (MINUTE_S * NS_PER_S)
#define GATHERED_MAX 1024
#define CLOCK_STEP_NS (2 * NS_PER_S) /* a smaller one passes unremarked */

struct gathered_firings {
    int64_t unix_ns; /* of the first */
    int64_t count;
    const char *trigger;
    double severity; /* and the message, of the worst */
    char message[FIRING_MESSAGE_SIZE], instance[MODEL_NAME_SIZE];
};

struct minutes {
    VECTOR(struct gathered_firings) firings;
    struct models *models;
    struct entry_queue *queue;
    struct both_clocks last;
    int64_t dropped_events;
    int64_t unsettled_minute_ns; /* as of the last answer to minutes_take_completion() */
    struct model_totals *counted[MODEL_PLACES]; /* as they were at the last call */
    struct rollup rollup;                       /* empty between calls */
};

/* The tracker tells latencies and outcomes late, and these belong to the minute of their events. */
static int64_t unsettled_ns(const struct minutes *minutes)
{
    return minutes->last.unix_ns - SETTLING_NS;
}

static void forget_peaks(struct model_totals *model)
{
    model->peak_waiting = model->peak_kv_usage = NAN;
}

struct minutes *minutes_new(struct models *models, struct entry_queue *queue,
                            const struct node_reading *reading)
{
    struct minutes *minutes = calloc(1, sizeof(*minutes));

    if (!minutes)
        return NULL;
    minutes->models = models;
    minutes->queue = queue;
    minutes->last = reading->now;
    minutes->dropped_events = reading->dropped_events;
    minutes_take_completion(minutes);
    rollup_clear(&minutes->rollup);
    for (size_t place = 0; place < MODEL_PLACES; place++) {
        struct model_totals *model = &models->places[place];

        if (!model->seen_ns)
            continue;
        forget_peaks(model);
        if (!(minutes->counted[place] = malloc(sizeof(*model)))) {
            minutes_free(minutes);
            return NULL;
        }
        *minutes->counted[place] = *model;
    }
    return minutes;
}

void minutes_free(struct minutes *minutes)
{
    if (!minutes)
        return;
    minutes_flush_firings(minutes);
    for (size_t place = 0; place < MODEL_PLACES; place++)
        free(minutes->counted[place]);
    free(minutes);
}

static void add_growth(struct histogram *into, const struct histogram *now,
                       const struct histogram *before)
{
    for (unsigned bin = 0; bin < HISTOGRAM_BINS; bin++)
        into->bins[bin] += now->bins[bin] - before->bins[bin];
    into->sum_ns += now->sum_ns - before->sum_ns;
}

/* Either what is told once a request has settled, or what is told at once. */
static void add_counts(struct rollup *rollup, const struct model_totals *now,
                       const struct model_totals *before, bool of_settled)
{
    for (enum served what = 0; what < SERVED_COUNT; what++)
        if ((what >= SERVED_OUTCOMES) == of_settled)
            rollup_add(rollup, ROLLUP_SERVED + what,
                       (double)now->counts[what] - (double)before->counts[what]);
    for (enum latency latency = 0; latency < LATENCY_COUNT; latency++)
        if ((latency != LATENCY_ITL) == of_settled)
            add_growth(&rollup->latencies[latency], &now->latencies[latency],
                       &before->latencies[latency]);
    for (enum ledger_phase phase = 0; of_settled && phase < LEDGER_PHASES; phase++)
        for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
            rollup_add(rollup, ROLLUP_CAUSE(phase, cause),
                       now->ledger_ns[phase][cause] - before->ledger_ns[phase][cause]);
}

static void add_devices(struct rollup *rollup, const struct node_reading *reading, uint64_t chosen)
{
    double power_w = NAN;

    for (size_t i = 0; i < MIN(reading->npu_count, 64); i++) {
        if (!(chosen >> i & 1))
            continue;

        struct npu npu = npu_as_of(&reading->npus[i], reading->now.monotonic_ns);
        const double *values = npu.values;

        rollup_add_reading(rollup, GAUGE_AICORE_UTIL, values[METRIC_AICORE_UTIL]);
        rollup_add_reading(rollup, GAUGE_AICORE_FREQ, values[METRIC_AICORE_FREQ]);
        rollup_add_reading(
            rollup, GAUGE_MEMORY_USED,
            values[isnan(values[METRIC_HBM_USED]) ? METRIC_DDR_USED : METRIC_HBM_USED]);
        if (!isnan(values[METRIC_THROTTLE]))
            rollup_add_reading(rollup, GAUGE_THROTTLED,
                               ((uint64_t)values[METRIC_THROTTLE] & ~THROTTLE_LOAD_AWARE) != 0);
        rollup_add(rollup, ROLLUP_MAX_TEMPERATURE, values[METRIC_TEMPERATURE]);
        rollup_add(rollup, ROLLUP_SIMULATED_READINGS, npu.device.is_simulated);
        if (!isnan(values[METRIC_POWER]))
            power_w = fmax(power_w, 0) + values[METRIC_POWER];
    }
    rollup_add_reading(rollup, GAUGE_POWER, power_w);
}

static void enter(struct minutes *minutes, int64_t unix_ns, const char *instance)
{
    entry_queue_add_rollup(minutes->queue, unix_ns / NS_PER_MS, instance, &minutes->rollup);
}

static void count_model(struct minutes *minutes, size_t place, const struct node_reading *reading)
{
    struct model_totals *model = &minutes->models->places[place];
    struct model_totals **counted = &minutes->counted[place];
    struct rollup *rollup = &minutes->rollup;

    if (*counted && (*counted)->named_ns != model->named_ns) /* the place has passed to another */
        free(TAKE(*counted));
    if (!*counted && !(*counted = calloc(1, sizeof(*model))))
        return;

    add_counts(rollup, model, *counted, true);
    if (unsettled_ns(minutes) / MINUTE_NS != minutes->last.unix_ns / MINUTE_NS)
        enter(minutes, unsettled_ns(minutes), model->name);
    add_counts(rollup, model, *counted, false);
    rollup_add(rollup, ROLLUP_MAX_WAITING, model->peak_waiting);
    rollup_add(rollup, ROLLUP_MAX_KV_USAGE, model->peak_kv_usage);
    if (reading->is_connected[place] ||
        memcmp(model->counts, (*counted)->counts, sizeof(model->counts)) != 0)
        rollup_add(rollup, ROLLUP_RECORDED_NS,
                   (double)(reading->now.monotonic_ns - minutes->last.monotonic_ns));
    add_devices(rollup, reading, reading->npus_of[place]);
    enter(minutes, minutes->last.unix_ns, model->name);
    forget_peaks(model);
    **counted = *model;
}

static void note_clock_step(struct minutes *minutes, struct both_clocks now)
{
    int64_t step_ns =
        now.unix_ns - minutes->last.unix_ns - (now.monotonic_ns - minutes->last.monotonic_ns);
    double step_s = fabs((double)step_ns / NS_PER_S);

    if (llabs(step_ns) < CLOCK_STEP_NS)
        return;
    entry_queue_add_json(
        minutes->queue, ENTRY_EVENT, now.unix_ns / NS_PER_MS, HISTORY_NODE,
        json_pack("{s:s, s:o}", "kind", "clock_step", "message",
                  step_ns > 0 ? json_sprintf("the node's clock was set forward by %.0f s", step_s)
                              : json_sprintf("the node's clock was set back by %.0f s", step_s)));
}

void minutes_count(struct minutes *minutes, const struct node_reading *reading)
{
    struct rollup *rollup = &minutes->rollup;

    for (size_t place = 0; place < MODEL_PLACES; place++)
        if (model_is_present(&minutes->models->places[place], minutes->last.monotonic_ns))
            count_model(minutes, place, reading);

    rollup_add(rollup, ROLLUP_RECORDED_NS,
               (double)(reading->now.monotonic_ns - minutes->last.monotonic_ns));
    rollup_add(rollup, ROLLUP_DROPPED_EVENTS,
               (double)MAX(reading->dropped_events - minutes->dropped_events, 0));
    add_devices(rollup, reading, UINT64_MAX);
    enter(minutes, minutes->last.unix_ns, HISTORY_NODE);

    note_clock_step(minutes, reading->now);
    minutes->last = reading->now;
    minutes->dropped_events = reading->dropped_events;
}

/* On each second, and once more when a minute's last requests have settled. */
int64_t minutes_delay_ns(const struct minutes *minutes)
{
    int64_t past_ns = minutes->last.unix_ns % MINUTE_NS;

    return past_ns < SETTLING_NS ? SETTLING_NS - past_ns : NS_PER_S - past_ns % NS_PER_S;
}

bool minutes_take_completion(struct minutes *minutes)
{
    int64_t before_ns = minutes->unsettled_minute_ns;

    minutes->unsettled_minute_ns = round_down(unsettled_ns(minutes), MINUTE_NS);
    return minutes->unsettled_minute_ns != before_ns;
}

static void enter_firings(struct minutes *minutes, const struct gathered_firings *firings,
                          bool is_saved)
{
    rollup_add(&minutes->rollup, ROLLUP_FIRINGS, (double)firings->count);
    enter(minutes, firings->unix_ns, HISTORY_NODE);
    if (!text_equal(firings->instance, HISTORY_NODE)) {
        rollup_add(&minutes->rollup, ROLLUP_FIRINGS, (double)firings->count);
        enter(minutes, firings->unix_ns, firings->instance);
    }
    // clang-format off
    entry_queue_add_json(minutes->queue, ENTRY_EVENT, firings->unix_ns / NS_PER_MS, firings->instance,
                         json_pack("{s:s, s:o, s:s, s:I, s:o, s:b}",
                                   "kind", "trigger",
                                   "message", json_text_or_null(firings->message),
                                   "trigger", firings->trigger,
                                   "count", (json_int_t)firings->count,
                                   "severity", json_number_or_null(firings->severity),
                                   "saved", is_saved));
    // clang-format on
}

/* This must be cheap, since a limit on ITL can fire for each token. False if it is the first. */
static bool gather(struct minutes *minutes, const struct history_firing *firing, int64_t unix_ns)
{
    VECTOR_FOREACH (each, &minutes->firings) {
        if (each->unix_ns / MINUTE_NS != unix_ns / MINUTE_NS ||
            !text_equal(each->trigger, firing->trigger) ||
            !text_equal(each->instance, firing->instance ?: HISTORY_NODE))
            continue;
        each->count++;
        if (firing->severity > each->severity) {
            each->severity = firing->severity;
            snprintf(each->message, sizeof(each->message), "%s", firing->message);
        }
        return true;
    }
    return false;
}

void minutes_add_firing(struct minutes *minutes, const struct history_firing *firing)
{
    int64_t unix_ns = minutes->last.unix_ns + (firing->time_ns - minutes->last.monotonic_ns);

    if (!firing->is_saved && gather(minutes, firing, unix_ns))
        return;

    struct gathered_firings first = { unix_ns, 1, firing->trigger, firing->severity };
    snprintf(first.message, sizeof(first.message), "%s", firing->message);
    snprintf(first.instance, sizeof(first.instance), "%s", firing->instance ?: HISTORY_NODE);
    if (firing->is_saved || minutes->firings.count == GATHERED_MAX ||
        !vector_push(&minutes->firings, first))
        enter_firings(minutes, &first, firing->is_saved);
}

void minutes_flush_firings(struct minutes *minutes)
{
    VECTOR_FOREACH (each, &minutes->firings)
        enter_firings(minutes, each, false);
    vector_clear(&minutes->firings);
}
