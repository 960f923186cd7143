/* Why an engine has no agent. */
#pragma once

#include "doctor/engine.h"
#include "doctor/exam.h"

/* Concludes with each cause that holds, so that one restart can mend them all. `label` leads. */
void causes_explain(struct exam *exam, const struct engine *engine, const char *label);
