/* The NPUs' links on /metrics, under npu-exporter's names where it has any. */
#pragma once

#include "server/monitor/chip.h"

/* The links are read only on demand, so the first scrape finds none and asks for them. */
void links_expose(struct exposition *out, chips *all, struct links *links);
