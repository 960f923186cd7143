/* Why serving was slow: {"findings", "checked", "not_checked"}. */
#pragma once

#include "analysis/diagnosis/gauges.h"
#include "analysis/diagnosis/preparation.h"

/* It takes no parameters. */
int findings_build(struct session *session, const json_t *params, json_t **ret,
                   struct error *error);

/* For a caller that reads the workload and the samples anyway, and feeds these as it scans. */
struct gauges *findings_new_gauges(const struct counters *counters);
int findings_build_from(struct preparation *preparation, const struct gauges *gauges, json_t **ret,
                        struct error *error);
