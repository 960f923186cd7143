/* The store's sessions, searched and in pages. */
#pragma once

#include "base/params.h"
#include "session/store.h"

extern const struct param listing_params[];

/* The answer of GET /sessions. Newest first; a file that cannot be read comes with its error. */
int listing_build(struct store *store, const json_t *params, json_t **ret, struct error *error);
