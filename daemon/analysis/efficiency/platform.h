/* What one scheduler runs: a model, on chips of one kind. */
#pragma once

#include "analysis/efficiency/peaks.h"
#include "analysis/efficiency/transformer.h"
#include "session/rows.h"

struct platform {
    bool is_covered;
    struct transformer model;
    char chip[96]; /* or empty */
    bool is_simulated;
    struct peaks peaks;
    char reason[MODEL_REASON_SIZE]; /* why it is not covered, or lacks a peak; or empty */
};

/* `given` overrides the node's peaks, but for what is NAN in it. */
int platform_load(struct platform *platform, struct session *session, int64_t scheduler,
                  struct peaks given, struct error *error);
