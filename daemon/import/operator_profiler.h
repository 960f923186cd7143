/* The output of torch_npu.profiler, msprof and torch.profiler. */
#pragma once

#include "import/import.h"

extern const struct importer importer_operator_profiler;
