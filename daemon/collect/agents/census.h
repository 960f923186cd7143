/* Who is connected: each agent, and each instance with its recent traffic. */
#pragma once

#include "collect/agents/peer.h"
#include "collect/sampling/sampler.h"

/* Shows the tracker what was drained. */
void census_note_segment(struct peer *peer, const struct segment *segment);

unsigned census_count_agents(struct peers *peers);

/* Arrays, in the order in which they connected. */
json_t *census_describe_agents(struct peers *peers, const struct sampler *sampler);
json_t *census_describe_engines(struct peers *peers);
