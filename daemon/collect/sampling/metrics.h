/* The metrics that metrics.def lists. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* In METRIC_THROTTLE: the chip is saving power, and not short of it. */
#define THROTTLE_LOAD_AWARE (UINT64_C(1) << 11)

/* A device's come first, so that they index its arrays. */
enum metric_id {
#define DEVICE_METRIC(id, ...) METRIC_##id,
#define HOST_METRIC DEVICE_METRIC
#include "collect/sampling/metrics.def"
    METRIC_COUNT
};

enum {
#define DEVICE_METRIC(id, ...) DEVICE_METRIC_##id,
#define HOST_METRIC(id, ...)
#include "collect/sampling/metrics.def"
    DEVICE_METRIC_COUNT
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
