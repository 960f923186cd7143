#include "collect/sampling/metrics.h"

#include <stdint.h>

#define CLOCK "MHz", 1, 20000
#define SHARE "%", 0, 100
#define CORES "%", 0, 1e9 /* 100 is one core */
#define HEAT "°C", -100, 200
#define USED "MiB", 0, INT32_MAX
#define SIZE "MiB", 1, INT32_MAX
#define TRAFFIC "MiB/s", 0, 1e6
#define RATE "1/s", 0, 1e9
#define ERRORS "errors", 0, INT32_MAX

const struct metric metrics[METRIC_COUNT] = {
#define DEVICE_METRIC(id, ...) [METRIC_##id] = { __VA_ARGS__ },
#define HOST_METRIC DEVICE_METRIC
#include "collect/sampling/metrics.def"
};
