/* The sampled stacks, for other tools' viewers. Both take selection_params. */
#pragma once

#include <stdio.h>

#include "session/session.h"

#define FOLDED_NAME "stacks.folded"
#define PPROF_NAME "stacks.pb.gz"

/* As flamegraph.pl and speedscope read them, in milliseconds. Each stack's root is its process. */
int folded_write(struct session *session, const json_t *params, FILE *out, struct error *error);

int pprof_write(struct session *session, const json_t *params, FILE *out, struct error *error);
