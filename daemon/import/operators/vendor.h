/* The vendor's own tools, where CANN is installed. The command runs them, never the daemon. */
#pragma once

#include "import/operators/outputs.h"

/* Python that parses the folder given as its argument. */
#define VENDOR_ANALYSE \
    "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"

/* On PATH, or in the toolkit. From malloc(), or NULL. */
char *vendor_find_msprof(void);

/* Runs the parser of a raw output, if it is there. Only the files tell whether that worked. */
void vendor_parse(const struct output *output);

/* As one word for a shell. From malloc(), or NULL. */
char *shell_quote(const char *text);
