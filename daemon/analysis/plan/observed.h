/* The steps that an instance really ran, and what they tell of its engine. */
#pragma once

#include "analysis/plan/engine.h"
#include "base/step_cost.h"

struct observed_step {
    struct batch batch;
    struct step_shape shape;
};

typedef SPOOL(struct observed_step) observed_steps; /* by scheduler, then in order */

/* A request, and the scheduler that took it in. */
struct intake {
    int32_t scheduler;
    int64_t queued_ns;
    struct call call;
};

struct observed {
    observed_steps steps;
    SPOOL(struct intake) intakes; /* of the opening steps; by scheduler, then in order */
    int64_t transit_ns;           /* from the front end to a scheduler that is free */
    bool has_only_full_outputs;   /* none stopped before its limit, as with ignore_eos */
};

int observed_read(struct observed *observed, struct session *session,
                  const struct workload *workload, int instance, struct error *error);
void observed_clear(struct observed *observed);

/*
 * Fills in what no setting tells. Returns the share of the steps that the model then forms exactly,
 * given their real times; NAN where chance decides them, as under speculation.
 */
double observed_calibrate(const struct observed *observed, struct engine *engine);
