/* What a comparison needs of one session, so that only one is open at a time. */
#pragma once

#include "analysis/compare/interval.h"
#include "analysis/compare/kernel_groups.h"
#include "analysis/compare/losses.h"
#include "session/session.h"

#define COMPARE_RUNS_MAX 32 /* on a side */
#define STEP_SIZE_CLASSES 64

enum sample_kind {
    SAMPLE_NONE, /* its error is known only from reruns */
    SAMPLE_TTFT,
    SAMPLE_TPOT,
    SAMPLE_ITL,
    SAMPLE_FRONTEND,
    SAMPLE_PICKUP,
    SAMPLE_QUEUE,
    SAMPLE_E2E,
    SAMPLE_DECODE_STEP,
    SAMPLE_PREFILL_STEP,
    SAMPLE_DECODE_SIZE,
    SAMPLE_DEVICE_STEP,
    SAMPLE_DEVICE_GAP,
    SAMPLE_INPUT_TOKENS,
    SAMPLE_OUTPUT_TOKENS,
    SAMPLE_ARRIVAL_GAP,
    SAMPLE_COUNT,
    SAMPLE_REQUEST_RATE,
    SAMPLE_TOKEN_RATE,
};

struct compared_metric {
    const char *name; /* its path in the summary; those of the workload are worked out here */
    enum sample_kind sample;
    int statistic;
    int sign; /* 1 where more is worse, -1 where less is, 0 where neither is */
    bool is_rate;
};

/* Ends with a row that has no name. */
extern const struct compared_metric compared_metrics[];
#define COMPARED_METRICS_MAX 64

/* -1 if there is none. */
int compared_metric_find(const char *name);

struct step_times {
    double count[STEP_SIZE_CLASSES], ms[STEP_SIZE_CLASSES]; /* by size, in quarter octaves */
};

struct compared_run {
    json_t *summary;
    json_t *functions; /* see hotspots_read_side(); NULL without stacks */
    json_t *facts;     /* versions and settings, as texts */
    int64_t started_ns;
    bool is_part;
    struct losses losses;
    struct estimate estimates[COMPARED_METRICS_MAX];
    struct step_times decode, prefill;
    struct kernel_times kernels[KERNEL_PHASE_COUNT];
    json_t *kernel_calls; /* see kernel_changes.h */
};

/* `params` may choose a part of the session, as filter_part() reads them. */
int compared_run_read(struct compared_run *run, struct session *session, const json_t *params,
                      struct error *error);
void compared_run_clear(struct compared_run *run);

/* How far waiting for a CPU may have raised the logarithm of a time, or lowered that of a rate. */
double compared_run_host_effect(const struct compared_run *run);

/* At a path with dots, or NULL. */
json_t *compared_run_at(const struct compared_run *run, const char *path);
