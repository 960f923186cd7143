/* Serves a load with a model of the engine, in simulated time. */
#pragma once

#include "analysis/figures.h"
#include "analysis/plan/scheduler.h"
#include "analysis/plan/timing.h"

#define WITHOUT_GRAPH_MAX 0.05 /* of the time. A decode without its graph may take any time */

/* All that was learnt from a session. */
struct service {
    struct session *session;
    bool is_hurried; /* forecasts take as few replays as they can */
    int64_t instance_id;
    json_t *settings; /* texts, by name */
    struct engine engine;
    struct load load;
    struct timing *timing;
    int64_t transit_ns;
    double same_steps; /* see observed_calibrate() */
};

/* What to try. */
struct scenario {
    struct engine engine;
    struct offered_load offered;
};

struct replayed {
    struct request_figures requests;
    struct throughput throughput;
    /* Shares of the steps' time: */
    double held[HOLD_COUNT];
    double unseen, without_graph; /* see struct step_time */
    double most_decodes, most_prefill_tokens;
};

/* -ENOTSUP if the engine would never serve one of the requests. */
int replay(const struct service *service, const struct scenario *scenario, struct luck luck,
           struct replayed *ret, struct error *error);
