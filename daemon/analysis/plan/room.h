/* How much KV cache the cards can hold, from their memory and the model's configuration. */
#pragma once

#include "analysis/plan/engine.h"

/* Sets the engine's `card_blocks` and `most_blocks`, to NAN if the session does not show them. */
int room_read(struct engine *engine, struct session *session, int64_t instance_id,
              int64_t scheduler, struct error *error);
