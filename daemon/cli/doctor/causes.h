/* Why an engine has no agent. */
#pragma once

#include "cli/doctor/engine.h"
#include "cli/doctor/exam.h"

/* Concludes with each cause that holds, so that one restart can mend them all. `label` leads. */
void causes_explain(struct exam *exam, const struct engine *engine, const char *label);
