/* Everything that is sampled. A new metric is one row in metrics.c and one in docs/metrics.md. */
#pragma once

#include <stdbool.h>

enum metric_id {
    METRIC_AICORE_FREQ,
    METRIC_AICORE_UTIL,
    METRIC_VECTOR_UTIL,
    METRIC_HBM_USED,
    METRIC_HBM_TOTAL,
    METRIC_HBM_FREQ,
    METRIC_HBM_BANDWIDTH,
    METRIC_HBM_TEMPERATURE,
    METRIC_DDR_USED,
    METRIC_DDR_TOTAL,
    METRIC_DDR_FREQ,
    METRIC_DDR_BANDWIDTH,
    METRIC_POWER,
    METRIC_TEMPERATURE,
    METRIC_VOLTAGE,
    METRIC_HEALTH,
    METRIC_THROTTLE,
    METRIC_ECC_CORRECTED,
    METRIC_ECC_UNCORRECTED,
    DEVICE_METRIC_COUNT,

    METRIC_HOST_CPU = DEVICE_METRIC_COUNT,
    METRIC_HOST_MEMORY_USED,
    METRIC_HOST_MEMORY_TOTAL,
    METRIC_HOST_CPU_PRESSURE,
    METRIC_HOST_MEMORY_PRESSURE,
    METRIC_HOST_IO_PRESSURE,
    METRIC_PROCESS_CPU,
    METRIC_PROCESS_RSS,
    METRIC_PROCESS_RUNQUEUE_WAIT,
    METRIC_PROCESS_THROTTLED_PERIODS,
    METRIC_PROCESS_THROTTLED_TIME,
    METRIC_COUNT,
};

struct metric {
    const char *name, *unit;
    double min, max; /* anything outside is a sentinel or a fault, not a measurement */
    const char *help;
    /* Its names in Prometheus, if any. npu-exporter's has our unit; our own has a base unit. */
    const char *exporter_name, *own_name;
};

extern const struct metric metrics[METRIC_COUNT];

/* False for NAN. */
static inline bool metric_admits(enum metric_id id, double value)
{
    return value >= metrics[id].min && value <= metrics[id].max;
}
