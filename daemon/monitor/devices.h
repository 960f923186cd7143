/* The NPUs, under the names, units and labels of Ascend's npu-exporter where it has any. */
#pragma once

#include "monitor/exposition.h"
#include "sampling/sampler.h"

/* False without memory. */
bool devices_expose(struct exposition *out, const struct sampler *sampler, int64_t now_ns);
