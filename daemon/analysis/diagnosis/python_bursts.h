#pragma once

#include "analysis/diagnosis/deployment.h"

/* The time for which the process ran Python in the step; 0 if too few samples tell. */
int64_t python_burst_ns(const struct deployment *deployment, const struct replica *replica,
                        const struct engine_process *process, const struct step *step);
