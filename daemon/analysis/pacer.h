/* Gives each batch what its neighbours and its ranks tell: its own time, and its pace. */
#pragma once

#include "analysis/batch.h"

struct pacer;

int pacer_new(struct pacer **ret, struct session *session, struct error *error);
void pacer_free(struct pacer *pacer);
DEFINE_AUTO(pacer)

/* Fills in `begin_ns` and `pace`. Each scheduler's batches must come together, and in order. */
void pacer_add(struct pacer *pacer, struct batch *batch);
