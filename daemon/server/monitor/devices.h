/* The NPUs, under the names, units and labels of Ascend's npu-exporter where it has any. */
#pragma once

#include "collect/capture/node.h"
#include "server/monitor/exposition.h"

/* False without memory. */
bool devices_expose(struct exposition *out, struct node *node, int64_t now_ns);
