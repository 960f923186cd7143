/* The operator analysis, for a person to read. Empty tables are left out. */
#pragma once

#include <jansson.h>

/* The part that a summary has. */
void operators_print_summary(const json_t *summary);

void operators_print(const json_t *report);
