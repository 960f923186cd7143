/* At level=kernel: which workers are asked for their kernels, and why some give none. */
#pragma once

#include "collect/capture/capture.h"

/* Whether to set CONTROL_DETAIL_KERNELS. If its chip cannot do it, that becomes its problem. */
bool kernel_level_asks(const struct capture *capture, struct peer *peer);

/* Tells of the members' problems, each once, and those that are alike in one warning. */
void kernel_level_warn(struct capture *capture);

/* Whether MSPTI may be running on that device. */
bool kernel_level_runs_on(const struct capture *capture, int device);
