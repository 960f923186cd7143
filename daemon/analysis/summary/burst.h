/*
 * A load tester starts all its clients at once. They queue behind each other's prompts as no later
 * request does, and so own the p99 of TTFT.
 */
#pragma once

#include "analysis/workload.h"

/* TTFT of the opening burst, and of what followed. JSON's null if there was none; NULL without
 * memory. */
json_t *burst_describe(const struct workload *workload, struct scope scope);
