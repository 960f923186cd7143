/* The figures of a workload, or of one instance or phase of it. NAN is unknown. */
#pragma once

#include "analysis/statistics.h"
#include "analysis/workload.h"

/* A request is good if it finished within both. NAN sets no limit. */
struct limits {
    double ttft_ms, tpot_ms;
};

#define LIMITS_NONE ((struct limits){ NAN, NAN })

struct request_figures {
    int64_t outcomes[OUTCOME_COUNT];
    int64_t reasons[WORKLOAD_REASONS_MAX + 1]; /* the last stands for all others */
    struct distribution ttft_ms, tpot_ms, frontend_ms, pickup_ms, queue_ms, e2e_ms;
    struct distribution input_lengths, output_lengths; /* of finished requests, as are the next */
    int64_t input_tokens, output_tokens;
    int64_t good_requests, good_output_tokens;
    int64_t preemptions, preempted_requests;
    int64_t cached_tokens, cacheable_tokens; /* of requests that state both */
    int64_t unfinished, waiting;             /* at the window's end; the latter have no token yet */
    double oldest_unfinished_ms, oldest_waiting_ms;
};

struct step_figures {
    struct distribution size, tokens, step_ms;
};

struct pace_figures {
    struct pace_tally tally;
    struct distribution device_ms, gap_ms;
    struct distribution in_flight_ms; /* of the batches that overlapped the one before */
};

struct batch_figures {
    int64_t count;
    struct step_figures kinds[BATCH_KIND_COUNT];
    struct pace_figures pace;
    struct tally kv_usage, running, waiting;
    int64_t draft_tokens, accepted_tokens; /* of batches that state both */
};

/* False without memory. */
bool request_figures_compute(struct request_figures *ret, const struct workload *workload,
                             struct scope scope, struct limits limits);
bool batch_figures_compute(struct batch_figures *ret, const struct workload *workload,
                           struct scope scope);
