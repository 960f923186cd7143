/* Each served model's counters and latency histograms. They grow only while its agents record. */
#pragma once

#include "collect/capture/node.h"
#include "server/monitor/exposition.h"

void serving_expose(struct exposition *out, struct node *node, int64_t now_ns);
