/* The highest rate that a service takes within limits, and the settings that raise it. */
#pragma once

#include "analysis/plan/replay.h"

struct objective {
    struct limits limits;
    enum percentile percentile;
    double measured_per_s; /* for the headroom */
    double wanted_per_s;   /* to count replicas for, or NAN */
};

/* The limit that the figures break, as "ttft_ms" or "tpot_ms"; NULL if they keep both. */
const char *objective_broken(const struct objective *objective,
                             const struct request_figures *figures);

int capacity_describe(const struct service *service, const struct engine *engine,
                      const struct objective *objective, json_t **ret,
                      struct replayed *ret_at_limit, struct error *error);

/* Changes the settings to those with the most capacity, unless that gains next to nothing. */
int capacity_optimize(const struct service *service, struct engine *engine,
                      const struct objective *objective, struct error *error);
