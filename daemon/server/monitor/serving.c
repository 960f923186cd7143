/* The label is `model`: Prometheus keeps `instance` for the node that it scrapes. */
#include "server/monitor/serving.h"

#include <math.h>
#include <sys/param.h>

#include "collect/watch/live_ledger.h"
#include "proto/clock.h"

struct row {
    struct model_totals *totals;
    struct label labels[2];
    double is_observed, waiting, kv_usage;
};

struct rows {
    struct row items[MODELS_MAX + 1];
    size_t count;
};

/* Closest together where tokens' gaps and first tokens usually lie, and at the usual targets. */
static const int64_t bounds_ms[] = {
    1,   2,   5,    10,   15,   20,   30,   40,    50,    75,    100,   150,    200,    300,
    500, 750, 1000, 1500, 2000, 3000, 5000, 10000, 20000, 30000, 60000, 120000, 300000, 600000,
};

struct family {
    const char *name, *help;
    size_t offset;
    bool is_in_ns;
};

static const struct family histograms[LATENCY_COUNT] = {
    [LATENCY_QUEUE] = { "npuprof_queue_time_seconds", "In the scheduler's queue, at first" },
    [LATENCY_TTFT] = { "npuprof_time_to_first_token_seconds", "From arrival to the first token" },
    [LATENCY_ITL] = { "npuprof_inter_token_latency_seconds",
                      "Between two steps that gave a request tokens" },
    [LATENCY_E2E] = { "npuprof_request_duration_seconds",
                      "From arrival to the end, of finished requests" },
    [LATENCY_TPOT] = { "npuprof_time_per_output_token_seconds",
                       "The mean gap between tokens, of finished requests with two or more" },
};

static const struct family counters[] = {
    [SERVED_INPUT_TOKENS] = { "npuprof_input_tokens_total", "Tokens of prompts" },
    [SERVED_OUTPUT_TOKENS] = { "npuprof_output_tokens_total", "Tokens generated" },
    [SERVED_PREEMPTIONS] = { "npuprof_preemptions_total", "Requests sent back to the queue" },
    [SERVED_STEPS] = { "npuprof_steps_total", "Batches run" },
    [SERVED_STEP_REQUESTS] = { "npuprof_step_requests_total", "The sum of those batches' sizes" },
    [SERVED_STEP_NS] = { "npuprof_step_seconds_total",
                         "Their own times, without the wait for an earlier batch",
                         .is_in_ns = true },
    [SERVED_TIMED_STEPS] = { "npuprof_timed_steps_total",
                             "Batches whose device times tell their pace" },
    [SERVED_HOST_STEPS] = { "npuprof_host_paced_steps_total", "Those whose pace the host set" },
    [SERVED_GAP_NS] = { "npuprof_device_gap_seconds_total",
                        "Between steps on the devices, while requests waited", .is_in_ns = true },
    [SERVED_DEVICE_NS] = { "npuprof_device_step_seconds_total",
                           "In steps on the devices, busy or not", .is_in_ns = true },
};

#define GAUGE(field) offsetof(struct row, field)
static const struct family gauges[] = {
    { "npuprof_model_observed", "Whether it is being counted: a window or the recorder is on",
      GAUGE(is_observed) },
    { "npuprof_waiting_requests", "The longest queue at any step of the last 10 s",
      GAUGE(waiting) },
    { "npuprof_kv_cache_usage_ratio", "The fullest KV cache at any step of the last 10 s",
      GAUGE(kv_usage) },
};

static double number_or_nan(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    return json_is_number(value) ? json_number_value(value) : NAN;
}

static struct row *row_of(struct rows *rows, struct model_totals *totals)
{
    for (size_t i = 0; i < rows->count; i++)
        if (rows->items[i].totals == totals)
            return &rows->items[i];
    rows->items[rows->count] = (struct row){ totals, { { "model", totals->name } }, 0, NAN, NAN };
    return &rows->items[rows->count++];
}

/* A connected model has its zeroes before its first request, or rate() would miss that one. */
static void gather(struct rows *rows, struct node *node, int64_t now_ns)
{
    json_auto_t *engines = node_describe_engines(node);
    struct models *models = node_models(node);

    for (size_t i = 0; i < json_array_size(engines); i++) {
        const json_t *engine = json_array_get(engines, i);
        const json_t *traffic = json_object_get(engine, "traffic");
        const char *name = json_string_value(json_object_get(engine, "instance"));
        struct row *row = row_of(rows, models_find(models, name ?: MODEL_UNNAMED, now_ns));

        row->is_observed = row->is_observed || json_is_object(traffic);
        row->waiting = fmax(row->waiting, number_or_nan(traffic, "max_waiting"));
        row->kv_usage = fmax(row->kv_usage, number_or_nan(traffic, "max_kv_usage"));
    }
    for (size_t i = 0; i < LENGTH(models->places); i++)
        if (model_is_present(&models->places[i], now_ns))
            row_of(rows, &models->places[i]);
}

static void expose_histogram(struct exposition *out, const struct row *row, enum latency latency)
{
    const struct histogram *histogram = &row->totals->latencies[latency];
    double count = (double)histogram_count(histogram, INT64_MAX);

    for (size_t i = 0; i < LENGTH(bounds_ms); i++) {
        char bound[16];

        snprintf(bound, sizeof(bound), "%g", (double)bounds_ms[i] / 1000);
        exposition_part(out, "_bucket", LABELS(row->labels[0], { "le", bound }),
                        (double)histogram_count(histogram, bounds_ms[i] * NS_PER_MS));
    }
    exposition_part(out, "_bucket", LABELS(row->labels[0], { "le", "+Inf" }), count);
    exposition_part(out, "_sum", row->labels, histogram->sum_ns / NS_PER_S);
    exposition_part(out, "_count", row->labels, count);
}

static double read_counter(struct model_totals *totals, size_t what)
{
    totals->exposed[what] = MAX(totals->exposed[what], totals->counts[what]);
    return (double)totals->exposed[what];
}

static void expose_outcomes(struct exposition *out, const struct row *row)
{
    for (size_t i = 0; i < OUTCOME_PARTIAL; i++)
        exposition_sample(out, LABELS(row->labels[0], { "outcome", outcome_names[i] }),
                          read_counter(row->totals, SERVED_OUTCOMES + i));
}

static void expose_ledger(struct exposition *out, const struct row *row)
{
    for (enum ledger_phase phase = 0; phase < LEDGER_PHASES; phase++)
        for (enum cause cause = 0; cause < CAUSE_COUNT; cause++)
            if (live_ledger_tells(phase, cause))
                exposition_sample(out,
                                  LABELS(row->labels[0], { "phase", ledger_phase_names[phase] },
                                         { "cause", cause_words[cause].name }),
                                  row->totals->ledger_ns[phase][cause] / NS_PER_S);
}

void serving_expose(struct exposition *out, struct node *node, int64_t now_ns)
{
    struct rows rows = { 0 };

    gather(&rows, node, now_ns);

    const struct row *end = rows.items + rows.count;
    for (const struct family *gauge = gauges; gauge < gauges + LENGTH(gauges); gauge++) {
        exposition_family(out, gauge->name, gauge->help);
        for (const struct row *row = rows.items; row < end; row++)
            exposition_sample(out, row->labels,
                              *(const double *)((const char *)row + gauge->offset));
    }
    exposition_family(out, "npuprof_requests_total", "Requests that have ended");
    for (const struct row *row = rows.items; row < end; row++)
        expose_outcomes(out, row);
    exposition_family(out, "npuprof_ledger_seconds_total",
                      "Where requests' time went, before their first token and after it");
    for (const struct row *row = rows.items; row < end; row++)
        expose_ledger(out, row);
    for (size_t i = 0; i < LENGTH(counters); i++) {
        exposition_family(out, counters[i].name, counters[i].help);
        for (const struct row *row = rows.items; row < end; row++)
            exposition_sample(out, row->labels,
                              read_counter(row->totals, i) / (counters[i].is_in_ns ? NS_PER_S : 1));
    }
    for (int i = 0; i < LATENCY_COUNT; i++) {
        exposition_histogram_family(out, histograms[i].name, histograms[i].help);
        for (const struct row *row = rows.items; row < end; row++)
            expose_histogram(out, row, i);
    }
}
