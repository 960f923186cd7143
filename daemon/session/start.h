/* The parameters of a capture window: those of POST /start_profile and /snapshot. */
#pragma once

#include "base/params.h"

#define WINDOW_TEXT_MAX 1024 /* bytes of a name, a label or a mark */
#define START_ALL_SAMPLES (-1)
#define START_DEFAULT_RATE (-1)

extern const struct param window_params[], snapshot_params[];
/* Those that switch the flight recorder. */
extern const struct param recorder_params[];

/* What the workers' profilers are to record. */
struct operator_options {
    const char *level; /* as torch_npu names it; NULL if they record nothing */
    const char *aic_metrics;
    bool stacks, shapes, memory;
    size_t rank_count; /* 0 for all */
    int64_t ranks[PARAM_ITEMS_MAX];
};

/* A number that was not given is 0, unless it says otherwise. */
struct start {
    json_t *texts;    /* owns them all: whoever keeps a copy holds a reference to it */
    const char *name; /* may be NULL */
    size_t label_count;
    struct start_label {
        const char *key, *value;
    } labels[PARAM_ITEMS_MAX];
    size_t instance_count; /* 0 for all */
    const char *instances[PARAM_ITEMS_MAX];
    int64_t duration_ns, delay_ns, before_ns;
    int64_t num_steps, start_step;
    int64_t sample_hz;
    int64_t stack_hz;                     /* or START_DEFAULT_RATE */
    int64_t host_usage_hz, npu_memory_hz; /* or START_ALL_SAMPLES */
    bool worker_spans;
    bool kernels; /* level=kernel. Of `operators`, only the ranks then hold */
    struct operator_options operators;
};

/* `params` has been checked against a table. Refuses those that do not go together. */
int start_parse(struct start *ret, const json_t *params, struct error *error);
