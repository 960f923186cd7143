/* What a session says about the node that it was recorded on. */
#pragma once

#include "collect/capture/consumer.h"

struct capture_limits;

void host_facts_post(struct consumer *consumer, const struct capture_limits *limits);
/* Again whenever the sampler's view changes. */
void host_facts_post_devices(struct consumer *consumer, const struct sampler *sampler);
