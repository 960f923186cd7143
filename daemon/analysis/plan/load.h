/* The load that a session's clients made, apart from how the engine served it. */
#pragma once

#include "analysis/throughput.h"

#define LOAD_SAMPLE_MAX 10000

/* One request, as its client made it. */
struct call {
    int64_t arrived_ns;
    int64_t frontend_ns; /* from then until it was sent to the scheduler */
    /* Since the arrival before it; under a fixed number of clients, since its client's last answer.
     */
    int64_t pause_ns;
    int32_t input_tokens, cached_tokens, output_tokens;
    bool has_start,
        has_end; /* in the window. Without them it loads the engine and has no latency */
};

struct load {
    SPOOL(struct call) calls;   /* by arrival */
    VECTOR(struct call) sample; /* of the whole ones, to make other loads from */
    int32_t clients;            /* 0 if requests came at a rate, whatever the answers did */
    bool is_steady;             /* the sample's pauses are those of arrivals at a rate */
    bool is_live;               /* see throughput.h */
    int64_t from_ns;            /* when the work of live traffic begins to count */
    int64_t opening_gap_ns, opening_frontend_ns; /* of clients that all begin at once */
    bool has_opening; /* or else that gap is only the most that it could be */
    int32_t longest_prompt, longest_sequence;
};

/* What to offer the engine. All zeroes is the load as it was recorded. */
struct offered_load {
    double requests_per_s;
    int32_t clients;
    size_t requests;
    bool redraws_gaps; /* a rate's arrivals are like the recorded ones, and not those very ones */
};

/* False for a request that never reached a step. */
bool call_of_request(struct call *ret, const struct request *request);

/* False without memory. */
bool load_read(struct load *load, const struct workload *workload, const struct throughput *part);
void load_clear(struct load *load);
