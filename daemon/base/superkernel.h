/*
 * A superkernel is several operators that were compiled into one. All have the same type, and only
 * their names tell them apart: sk_NUMBER_SCOPE_start_FIRST_end_LAST, of the first and last kernel.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/parse/strview.h"

#define SUPERKERNEL_TYPE "SuperKernel"
#define SUPERKERNEL_PARTS_SIZE 96

/*
 * Writes the operators that `name` tells of, as "RmsNorm..MatMulV2", or once if they are the same.
 * Gives the length of the name before them, or 0 if it is no superkernel's.
 */
size_t superkernel_parts(const char *name, char parts[static SUPERKERNEL_PARTS_SIZE]);

/* A compiled kernel is named static_kernel_TYPE_HASH_..., or the same without the prefix. */
struct strview compiled_kernel_type(const char *kernel, const char *end);
