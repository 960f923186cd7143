/* What a session says about the node that it was recorded on. */
#pragma once

#include "capture/scribe.h"

void host_describe(struct scribe *scribe);
/* Again whenever the sampler's view changes. */
void host_describe_devices(struct scribe *scribe, const struct sampler *sampler);
