/* What a client and a server can both say about a load test. NAN is unknown throughout. */
#pragma once

#include <math.h>

#include "base/error.h"
#include "base/vector.h"

enum timing {
    TIMING_TTFT,
    TIMING_TPOT,
    TIMING_E2E,
    TIMING_COUNT
};

/* From arrival to the first scheduling. An unknown one's time is in the next. */
enum wait {
    WAIT_FRONTEND,
    WAIT_PICKUP,
    WAIT_QUEUE,
    WAIT_COUNT
};

/* A request that succeeded, as one side saw it. */
struct timed_request {
    char *id;      /* the server's name for it, or NULL */
    size_t number; /* its place among all that the client lists */
    double start_s, input_tokens, output_tokens;
    double ms[TIMING_COUNT];
    double wait_ms[WAIT_COUNT]; /* the server's alone */
    bool is_untimed; /* the client's times cannot be true, so neither side's latencies count it */
};

typedef VECTOR(struct timed_request) timed_requests;

struct figures {
    double requests, failed, input_tokens, output_tokens, duration_s;
    struct latency_figures {
        double mean, p50, p99;
    } ms[TIMING_COUNT];
};

#define FIGURES_UNKNOWN \
    ((struct figures){  \
        NAN, NAN, NAN, NAN, NAN, { { NAN, NAN, NAN }, { NAN, NAN, NAN }, { NAN, NAN, NAN } } })

/* Copies `id`. Works out TPOT if that is unknown. */
int timed_requests_add(timed_requests *requests, struct timed_request request, const char *id,
                       struct error *error);
void timed_requests_clear(timed_requests *requests);

static inline double timed_request_end_s(const struct timed_request *request)
{
    return request->start_s + request->ms[TIMING_E2E] / 1e3;
}

static inline bool is_count(double value)
{
    return isfinite(value) && value >= 0 && value == floor(value);
}

/* Works out those figures that are unknown. */
int figures_complete(struct figures *figures, const timed_requests *requests, struct error *error);
