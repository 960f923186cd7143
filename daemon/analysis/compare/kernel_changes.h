/* How two sides differ kernel by kernel, and shape by shape. */
#pragma once

#include "analysis/compare/compare.h"

/* A run's calls and time by phase, kernel and shape, for `kernel_calls`. */
int kernel_calls_read(json_t **ret, struct session *session, struct error *error);

/* The rows of "kernels" and of "shapes": in each phase, the largest changes first. */
json_t *kernel_changes_describe(const struct compared_side *a, const struct compared_side *b,
                                bool is_by_shape);
