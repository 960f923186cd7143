/*
 * What has been counted of each served model since it first appeared, in fixed memory. Models go
 * by name, so the totals carry on over windows, over an engine's restarts and across its copies.
 */
#pragma once

#include <stdbool.h>

#include "base/histogram.h"
#include "session/cause.h"
#include "session/outcome.h"

#define MODELS_MAX 32
#define MODEL_NAME_SIZE 201
#define MODEL_UNNAMED "unnamed"
#define MODEL_OTHERS "(others)" /* all that found no room */

enum latency {
    LATENCY_QUEUE,
    LATENCY_TTFT,
    LATENCY_ITL,
    LATENCY_E2E,
    LATENCY_TPOT,
    LATENCY_COUNT
};

enum served {
    SERVED_INPUT_TOKENS,
    SERVED_OUTPUT_TOKENS,
    SERVED_PREEMPTIONS,
    SERVED_STEPS,
    SERVED_STEP_REQUESTS,
    SERVED_STEP_NS,     /* their own times */
    SERVED_TIMED_STEPS, /* this and the next three: see struct pace_tally */
    SERVED_HOST_STEPS,
    SERVED_GAP_NS,
    SERVED_DEVICE_NS,
    SERVED_ENDED_STEPS, /* those in SERVED_STEP_NS */
    SERVED_ENDED,       /* requests, at their first finish */
    SERVED_OUTCOMES,    /* and once that has settled: plus an enum outcome, other than partial */
    SERVED_COUNT = SERVED_OUTCOMES + OUTCOME_PARTIAL
};

/* The parts of a request's life that the ledger divides: those of LATENCY_TTFT and LATENCY_TPOT. */
enum ledger_phase {
    LEDGER_TTFT,
    LEDGER_DECODE,
    LEDGER_PHASES
};

extern const char *const ledger_phase_names[LEDGER_PHASES];

struct model_totals {
    char name[MODEL_NAME_SIZE];
    int64_t seen_ns;  /* 0 in an empty place */
    int64_t named_ns; /* when it took its place */
    int64_t counts[SERVED_COUNT];
    int64_t exposed[SERVED_COUNT]; /* a count may be corrected, but a counter must never fall */
    struct histogram latencies[LATENCY_COUNT];
    double ledger_ns[LEDGER_PHASES][CAUSE_COUNT];
    double peak_waiting, peak_kv_usage; /* since the history last read them, or NAN */
};

/* All zeroes is an empty one. */
struct models {
    struct model_totals places[MODELS_MAX + 1]; /* the last is MODEL_OTHERS */
};

/* Never NULL. A name is UTF-8, and is cut to fit. The model counts as seen now. */
struct model_totals *models_find(struct models *models, const char *name, int64_t now_ns);

/* One that has gone stays for five minutes, so that its last counts can still be read. */
bool model_is_present(const struct model_totals *model, int64_t now_ns);
