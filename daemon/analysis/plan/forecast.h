/* Many replays of one scenario, each with other luck, as figures with an interval. */
#pragma once

#include "analysis/plan/replay.h"

#define FORECAST_CONFIDENCE 0.9

/* The summary's ttft_ms, tpot_ms, e2e_ms and throughput. NULL without memory. */
json_t *forecast_describe(const struct request_figures *requests,
                          const struct throughput *throughput);

/* With middling luck. */
int forecast_usual(const struct service *service, const struct scenario *scenario, json_t **ret,
                   struct error *error);

/*
 * The same with an "interval". It is widened by `errors`, which has for some figures how far off
 * the replay of the session itself was, as a share. `ret_middle` gets one of the replays.
 */
int forecast_with_interval(const struct service *service, const struct scenario *scenario,
                           const json_t *errors, json_t **ret, struct replayed *ret_middle,
                           struct error *error);

/* For each figure, `replayed` over `measured`, less 1. */
json_t *forecast_errors(const json_t *measured, const json_t *replayed);
