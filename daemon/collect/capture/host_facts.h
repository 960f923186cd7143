/* What a session says about the node that it was recorded on. */
#pragma once

#include "collect/capture/scribe.h"

void host_facts_post(struct scribe *scribe);
/* Again whenever the sampler's view changes. */
void host_facts_post_devices(struct scribe *scribe, const struct sampler *sampler);
