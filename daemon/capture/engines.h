/* The connected processes, gathered by instance, with each instance's recent traffic. */
#pragma once

#include "capture/peer.h"

void engines_note_segment(struct peer *peer, const struct segment *segment);

/* An array, in the order in which they connected. */
json_t *engines_describe(struct peers *peers);
