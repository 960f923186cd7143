/* Learns from a session all that a replay needs, and checks it against that session. */
#pragma once

#include "analysis/plan/replay.h"

/* What really happened in that part of the session, as forecast_describe() has it. */
int service_measure(struct throughput *ret_part, json_t **ret, struct session *session,
                    const struct workload *workload, struct scope scope, struct error *error);

/* -ENOTSUP, with the reason, if the engine or the session does not allow it. */
int service_learn(struct service *service, struct session *session, const struct workload *workload,
                  const struct throughput *part, struct error *error);
void service_clear(struct service *service);

/* Replays the session as it was. -ENOTSUP if that is too far off. See forecast_errors(). */
int service_verify(const struct service *service, const json_t *measured, json_t **ret_replayed,
                   json_t **ret_errors, struct error *error);
