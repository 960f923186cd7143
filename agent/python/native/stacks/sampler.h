/* Takes the samples, on the agent's own thread: the one that keeps the link to the daemon. */
#pragma once

#include "cpython.h"

/* Once, and only for an interpreter that was read rightly. `python` must last. */
void sampler_enable(const struct cpython *python);
