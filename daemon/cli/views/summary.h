/* A summary, for a person to read. */
#pragma once

#include <jansson.h>

#include "cli/views/table.h"

void summary_print(const json_t *summary);

/* Only the requests, the throughput and the latencies. */
void summary_print_headline(const json_t *summary);

/* Of a device: its model, and whether it is simulated. */
cell_format cell_model;
/* Of a device's metrics: the memory that is used, and all that it has. */
cell_format cell_memory;

/* Of an entry of GET /devices. */
// clang-format off
#define DEVICE_COLUMNS \
    { "NPU", "id" }, { "MODEL", "", cell_model }, { "HEALTH", "health" }, \
    { "AICORE %", "metrics/npu.aicore_util_pct", cell_whole }, \
    { "MHz", "metrics/npu.aicore_freq_mhz", cell_whole }, \
    { "MEMORY MiB", "metrics", cell_memory }, { "W", "metrics/npu.power_w", cell_whole }, \
    { "°C", "metrics/npu.temperature_c", cell_whole }
// clang-format on

/* These two take a session's description, as GET /sessions/{id} gives it. */
void summary_print_session(const json_t *session);
cell_format cell_labels;
