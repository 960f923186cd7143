/* The shapes of the requests' latencies, small enough to go with every summary. */
#pragma once

#include "analysis/workload.h"

/* NULL without memory. */
json_t *histograms_describe(const struct workload *workload);
