/* One for each kind of file. */
#pragma once

#include "import/operators/loader.h"

typedef int reader(struct loader *loader, const char *path, struct error *error);

reader read_info, read_trace, read_kernels, read_memory, read_steps;
reader read_collectives, read_matrix;
reader read_database_timeline, read_database_kernels, read_analysis;
