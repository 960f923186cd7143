/*
 * What has been counted of each served model since it first appeared, in fixed memory. Models go
 * by name, so the totals carry on over windows, over an engine's restarts and across its copies.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MODELS_MAX 32
#define MODEL_NAME_SIZE 201
#define MODEL_UNNAMED "unnamed"
#define MODEL_OTHERS "(others)" /* all that found no room */
#define HISTOGRAM_BOUNDS 28

enum latency {
    LATENCY_QUEUE,
    LATENCY_TTFT,
    LATENCY_ITL,
    LATENCY_E2E,
    LATENCY_COUNT
};

enum ending {
    ENDING_FINISHED,
    ENDING_ABORTED,
    ENDING_FAILED,
    ENDING_COUNT
};

extern const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS];

struct latency_histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* of those above the bound before, up to this one */
    double sum_s;
};

void histogram_add(struct latency_histogram *histogram, int64_t ns);

struct model_totals {
    char name[MODEL_NAME_SIZE];
    int64_t seen_ns; /* 0 in an empty place */
    uint64_t endings[ENDING_COUNT];
    uint64_t input_tokens, output_tokens, preemptions, steps, members;
    struct latency_histogram latencies[LATENCY_COUNT];
};

/* All zeroes is an empty one. */
struct models {
    struct model_totals places[MODELS_MAX + 1]; /* the last is MODEL_OTHERS */
};

/* Never NULL. A name is UTF-8, and is cut to fit. The model counts as seen now. */
struct model_totals *models_find(struct models *models, const char *name, int64_t now_ns);

/* One that has gone stays for five minutes, so that its last counts can still be read. */
bool model_is_present(const struct model_totals *model, int64_t now_ns);
